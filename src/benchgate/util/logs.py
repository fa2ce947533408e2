"""benchgate's logger. It writes to the standard logger `benchgate`, and changes no global setting."""

import logging

import structlog
from structlog.typing import EventDict

from benchgate.util import secrets

LOGGER = logging.getLogger("benchgate")


def _as_record(_: object, level: str, event: EventDict) -> EventDict:
    """Redact the event, and put its facts both in the text and in the record's `facts`."""
    facts = {
        key: value if isinstance(value, int | float | None) else secrets.redact(str(value))
        for key, value in event.items()
        if key != "event"
    }
    listed = ", ".join(f"{key} {value}" for key, value in facts.items())
    text = f"{event['event']} ({listed})" if facts else event["event"]
    return {"msg": secrets.redact(text), "extra": {"facts": facts}}


log: structlog.BoundLogger = structlog.wrap_logger(
    LOGGER, processors=[_as_record], wrapper_class=structlog.BoundLogger, context_class=dict
)
