"""A simulated decision model.

It takes a session's first step for planning, and all later ones for routine.
"""

from benchgate.util.files import Json
from benchgate.util.trees import dig

PATH = "/v1/systemone"


def answer(body: Json, version: str) -> Json:
    is_first = all(signal["kind"] != "assistant" for signal in dig(body, "state", "routing", "signals") or [])
    labels = {
        "routing_task_family": "agent:general",
        "routing_next_role": "orchestrate" if is_first else "mechanical",
        "routing_progress": "progressing",
    }
    answers = {
        name: {
            "type": "choice",
            "choice": labels[name],
            "confidence": 1.0,
            "probabilities": {label: float(label == labels[name]) for label in question["criteria"]},
        }
        for name, question in body["questions"].items()
    }
    return {"model": version, "usage": {"input_tokens": 200, "output_tokens": 10}, "answers": answers}
