"""The simulated provider, less its HTTP: it checks a request, answers it, and keeps its own tally."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchgate.meter.pricing import Usage
from benchgate.simulator import agent, errors, prompts, replies
from benchgate.simulator.errors import Failure
from benchgate.simulator.mishaps import Mishap
from benchgate.simulator.models import LARGE, MEDIUM, SEED, SMALL, Habits, Model
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.simulator.tasks import Task
from benchgate.util.files import Json
from benchgate.util.trees import dig

type Script = Callable[[str, Json], ScriptedAnswer | None]
"""Given a model's name and a request's body, what the model says. None means that it is overloaded."""


@dataclass(frozen=True)
class Request:
    id: str
    protocol: str
    body: Json
    account: str = ""


@dataclass(frozen=True)
class Charge:
    request_id: str
    model: str
    usage: Usage
    cost: int
    mishap: str | None


class Provider:
    """Its `models`, `habits`, `tasks`, `seed` and `answer` may all be changed while it serves."""

    def __init__(self, script: Script | None = None) -> None:
        self.models = {model.name: model for model in (LARGE, MEDIUM, SMALL)}
        self.habits, self.seed = Habits(), SEED
        self.tasks: Sequence[Task] = agent.KNOWN_TASKS
        self.answer: Script = script or self._as_agent
        self.cache = prompts.Cache()
        self.charges: list[Charge] = []
        self._mishaps: list[Mishap] = []
        self._asked = Counter[tuple[str, str]]()
        self._counting = threading.Lock()

    def model(self, name: str) -> Model:
        """Find a model.

        A name that is not in `models` is the small model if it says so, and otherwise the large one.
        """
        return self.models.get(name) or self.models["small" if "small" in name else "large"]

    def change(self, name: str, **fields: Any) -> None:
        self.models[name] = replace(self.models[name], **fields)

    def mishap(self, kind: str, model: str | None = None, **options: Any) -> Mishap:
        """Start a mishap. The options are the other fields of `Mishap`."""
        self._mishaps.append(started := Mishap(kind, model, **options))
        return started

    def recover(self) -> None:
        for mishap in self._mishaps:
            mishap.end()

    @property
    def tally(self) -> int:
        """All that it has billed, in micro-dollars."""
        return self.tally_of()

    def tally_of(self, model: str | None = None, requests: Container[str] | None = None) -> int:
        return sum(
            charge.cost
            for charge in self.charges
            if model in (None, charge.model) and (requests is None or charge.request_id in requests)
        )

    def call(self, name: str, request: Request) -> tuple[ScriptedAnswer | Failure | None, str | None]:
        """Return the model's reply, if it gives one, and the kind of mishap that befell the call."""
        model = self.model(name)
        with self._counting:
            mishap = next((mishap for mishap in self._mishaps if mishap.hits(name, request.body)), None)
        kind = mishap.kind if mishap else None
        if kind and kind in errors.KINDS:
            return errors.error(model.vendor, kind), kind
        if mishap and kind == "hang":
            mishap.wait()
        if kind in ("hang", "html"):
            return None, kind
        if not (answer := self.answer(name, request.body)):
            return errors.error(model.vendor, "overloaded"), None
        if not answer.usage:
            prompt = prompts.blocks(request.body)
            if refusal := _refusal(model, request, prompt):
                return refusal, None
            answer = self._counted(model, request, prompt, answer)
        answer = self._billed(name, request, answer, kind)
        if mishap and kind == "silence":
            mishap.wait()
        if kind == "drop":
            return None, kind
        return answer, kind

    def snapshot_name(self, name: str) -> str:
        dated = re.search(r"-\d{4}-?\d\d-?\d\d$", name)
        return f"{name}-2026-03-05" if self.habits.snapshot_names and not dated else name

    def _as_agent(self, name: str, body: Json) -> ScriptedAnswer | None:
        return agent.next_step(self.model(name), name, body, self.tasks, self.habits, self.seed, self._asked)

    def _counted(
        self, model: Model, request: Request, prompt: list[prompts.Block], answer: ScriptedAnswer
    ) -> ScriptedAnswer:
        """Add usage and reasoning to `answer`, and cut it short if the request allows too little output."""
        body, habits = request.body, self.habits
        usage = Usage(input=prompts.length(prompt))
        if request.protocol == "messages" and habits.cache_control:
            usage = self.cache.marked(request.account, model, prompt)
        elif request.protocol != "messages" and model.vendor != "anthropic" and habits.prefix_cache:
            usage = self.cache.automatic(request.account, model, prompt)

        reasoning = model.reasoning_tokens
        shown = habits.reasoning_items if request.protocol == "responses" else habits.reasoning_content
        if request.protocol == "messages":
            shown = habits.signed_thinking
            if dig(body, "thinking", "type") not in ("enabled", "adaptive"):
                reasoning = 0
        elif (body.get("reasoning_effort") or dig(body, "reasoning", "effort")) == "none":
            reasoning = 0
        output = prompts.tokens(json.dumps(answer.tool) if answer.tool else answer.text)
        cap = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
        if cap and reasoning + output > cap:
            reasoning, output = min(reasoning, cap), max(cap - reasoning, 0)
            text = answer.text[: output * prompts.BYTES_PER_TOKEN]
            answer = replace(answer, text=text, tool=None, truncated=True)
        return replace(
            answer,
            usage=replace(usage, output=output, reasoning=reasoning),
            thought=f"I have read {usage.prompt} tokens." if shown and reasoning else "",
        )

    def _billed(
        self, name: str, request: Request, answer: ScriptedAnswer, mishap: str | None
    ) -> ScriptedAnswer:
        model, usage = self.model(name), answer.usage
        assert usage
        if mishap == "cut":
            usage = replace(usage, output=usage.output // 2)
        priority = request.body.get("service_tier") == "priority"
        cost = model.cost(usage, priority=priority)
        self.charges.append(Charge(request.id, name, usage, cost, mishap))
        return replace(answer, vendor=model.vendor, cost=cost)


def _refusal(model: Model, request: Request, prompt: list[prompts.Block]) -> Failure | None:
    body = request.body
    is_reasoning = body.get("reasoning_effort") != "none"
    if request.protocol == "chat" and body.get("tools") and is_reasoning and not model.tools_on_chat:
        return errors.invalid(
            model.vendor, "Function tools with reasoning are not supported. Use /v1/responses."
        )
    shows_image = any(m.get("role") == "tool" and "image_url" in str(m) for m in body.get("messages") or [])
    if shows_image and model.vendor == "openai":
        return errors.invalid(model.vendor, "Image URLs are only allowed for messages with role 'user'.")
    if model.context_tokens and prompts.length(prompt) > model.context_tokens:
        return errors.error(model.vendor, "too_long")
    if sum(block.mark is not None for block in prompt) > prompts.MOST_MARKS:
        return errors.invalid(model.vendor, "A maximum of 4 blocks with cache_control may be provided.")
    for message in body.get("messages") or []:
        for block in message["content"] if isinstance(message.get("content"), list) else []:
            is_thinking = block.get("type") == "thinking"
            if is_thinking and block.get("signature") != replies.signature(block["thinking"]):
                return errors.invalid(model.vendor, "Invalid `signature` in `thinking` block")
    for item in body["input"] if isinstance(body.get("input"), list) else []:
        is_encrypted = item.get("type") == "reasoning"
        if is_encrypted and item.get("encrypted_content") != replies.signature(item.get("id", "")):
            return errors.invalid(model.vendor, "The encrypted content could not be verified.")
    return None
