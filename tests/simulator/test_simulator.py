"""The simulator has the habits that the other tests rely on."""

import json
from dataclasses import replace

import httpx
import pytest

from benchgate.meter.pricing import Usage
from benchgate.meter.wire import PATHS
from benchgate.simulator import prompts, tasks
from benchgate.simulator.models import LARGE, SEED, SMALL, Habits, Model, Price
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.simulator.server import Simulator

LONG = "word " * 2000


@pytest.fixture
def post(provider):
    with httpx.Client(base_url=provider.url, verify=False) as client:

        def send(content="Hello.", model="large", protocol="chat", key="one", **body):
            history = {
                "input" if protocol == "responses" else "messages": [{"role": "user", "content": content}]
            }
            return client.post(
                PATHS[protocol], json={"model": model} | history | body, headers={"x-api-key": key}
            )

        yield send


def marked(text, ttl="5m"):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": ttl}}]


def test_a_provider_names_a_snapshot():
    with Simulator() as alone:
        reply = httpx.post(alone.url + PATHS["chat"], json={"model": "large", "messages": []})
    assert reply.json()["model"] == "large-2026-03-05"


def test_a_prefix_is_cached_for_the_account_and_the_model(post):
    def cached(content, **options):
        return post(content, **options).json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("short"), cached("short"), cached(LONG + "one")] == [0, 0, 0]
    assert cached(LONG + "two", model="@strong") == 26 * 128
    assert [cached(LONG, key="other"), cached(LONG, model="small"), cached("new " + LONG)] == [0, 0, 0]


@pytest.mark.parametrize(("ttl", "seconds", "rate"), [("5m", 300, 6.25), ("1h", 3600, 10)])
def test_messages_are_cached_up_to_a_mark_for_its_lifetime(post, provider, ttl, seconds, rate):
    provider.pose("anthropic")
    now = [0]
    provider.cache = prompts.Cache(lambda: now[0])

    def used(content):
        post(content, "claude-opus-5", "messages")
        return provider.charges[-1].usage

    assert [used(LONG).cache_write, used(LONG).cache_read] == [0, 0]
    first = used(marked(LONG, ttl))
    assert first.cache_write > 3000
    assert provider.charges[-1].cost == int(
        first.cache_write * rate + first.input * 5 + first.output * 25 + 0.5
    )
    now[0] = seconds - 1
    assert used([{"type": "text", "text": LONG}, *marked("More.", ttl)]).cache_read == first.cache_write
    now[0] += seconds
    assert used(marked(LONG, ttl)).cache_read == 0


def test_thinking_must_come_back_as_it_was_signed(post):
    assert post(protocol="messages").json()["content"][0]["type"] == "text"
    thinking = post(protocol="messages", thinking={"type": "adaptive"}).json()["content"][0]
    statuses = [
        post([block], protocol="messages").status_code
        for block in (thinking, thinking | {"thinking": "Other."})
    ]
    assert statuses == [200, 400]


def test_a_reasoning_item_must_come_back_as_it_was_encrypted(post, provider):
    provider.habits = Habits(reasoning_items=True)
    item = post(protocol="responses").json()["output"][0]
    sent = (item, item | {"encrypted_content": "other"})
    assert [post(protocol="responses", input=[one]).status_code for one in sent] == [200, 400]


@pytest.mark.parametrize(
    ("vendor", "expected"),
    [
        ("openai", {"completion_tokens": 800, "total_tokens": 40_800}),
        ("xai", {"completion_tokens": 200, "completion_tokens_details": {"reasoning_tokens": 600}}),
        ("gemini", {"completion_tokens": 200, "total_tokens": 40_800}),
        ("openrouter", {"cost": 0.132, "is_byok": False}),
        ("openrouter-byok", {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.132}}),
    ],
)
def test_each_vendor_reports_the_same_bill_in_its_own_shape(post, provider, vendor, expected):
    provider.change("large", vendor=vendor)
    provider.answer = lambda model, body: ScriptedAnswer(
        model, Usage(input=40_000, output=200, reasoning=600), "Hi."
    )
    assert expected.items() <= post().json()["usage"].items()
    assert provider.tally == 132_000


def test_a_long_prompt_has_the_higher_price_throughout():
    model = Model("m", Price(1, 2), long_context=(100, Price(10, 20)))
    assert [model.cost(Usage(input=n, output=1)) for n in (100, 101)] == [102, 1030]


def test_long_thinking_uses_up_a_small_output_cap(post, provider):
    provider.change("large", reasoning_tokens=6000)
    reply = post(max_tokens=4096).json()
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 4096)


@pytest.mark.parametrize(
    ("vendor", "status", "words", "routed"),
    [
        ("anthropic", 400, "credit balance is too low", 400),
        ("openai", 429, "insufficient_quota", 429),
        ("openrouter", 402, "Insufficient credits", 402),
        ("xai", 403, "used all available credits", 502),
    ],
)
def test_no_credit_comes_in_the_vendors_form_and_is_not_billed(post, provider, vendor, status, words, routed):
    provider.change("large", vendor=vendor)
    provider.mishap("no_credit", "large")
    direct, through = post(), post(model="@strong")
    assert (direct.status_code, through.status_code, provider.tally) == (status, routed, 0)
    assert words in direct.text
    assert (words in through.text) == (status == 400)


def test_a_mishap_hits_one_model_for_a_while_and_the_stand_in_falls_back(post, provider):
    mishap = provider.mishap("rate_limit", "small", after=1, times=2)
    assert [post(model="@thrifty").json()["model"] for _ in range(4)] == ["small", "large", "large", "small"]
    assert mishap.count == 2
    assert provider.tally_of("small") + provider.tally_of("large") == provider.tally


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize(("kind", "billed"), [("cut", True), ("drop", True), ("hang", False)])
def test_a_broken_call_is_in_the_tally_if_the_model_worked(post, provider, protocol, kind, billed):
    provider.mishap(kind, seconds=0)
    with pytest.raises(httpx.RemoteProtocolError):
        post(protocol=protocol, stream=True)
    assert (provider.tally > 0) == billed


def test_a_silent_call_is_billed_though_the_client_leaves(provider):
    provider.mishap("silence")
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(provider.url + PATHS["chat"], json={"model": "large", "messages": []}, timeout=1)
    assert [charge.mishap for charge in provider.charges] == ["silence"]


def test_a_stream_may_end_cleanly_without_finishing(post, provider):
    provider.mishap("no_finish")
    text = post(stream=True).text
    assert [word in text for word in ("Simulated", "finish_reason", "usage")] == [True, False, False]


def test_a_task_takes_as_many_commands_as_asked(post, provider):
    provider.habits = Habits(turns=3)
    history, typed = [{"role": "user", "content": tasks.TASKS[0].instruction}], []
    for _ in range(4):
        history.append(post(messages=history).json()["choices"][0]["message"])
        typed += [command["keystrokes"] for command in json.loads(history[-1]["content"])["commands"]]
    assert typed == ["cat /app/README.md\n", "ls /app # look 1\n", tasks.TASKS[0].solution + "\n"]


def test_a_model_solves_the_share_of_tasks_that_its_skill_says():
    names = [task.name for task in tasks.numbered(4000)]
    solved = [{name for name in names if replace(LARGE, skill=0.6).solves(name, seed)} for seed in (1, 1, 2)]
    assert solved[0] == solved[1] != solved[2]
    assert len(solved[0]) / len(names) == pytest.approx(0.6, abs=0.025)


def test_each_demo_model_fails_one_bundled_task():
    failed = [
        [task.name for task in tasks.TASKS if not model.solves(task.name, SEED)] for model in (LARGE, SMALL)
    ]
    assert failed == [["to-hex"], ["sort-numbers"]]
