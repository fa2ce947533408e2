"""Find and use the block that a spec's `notify` names: one of ours, or any of Prefect's as TYPE/NAME."""

from contextlib import nullcontext

import httpx
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from benchgate.errors import BadInput, BenchgateError
from benchgate.infra.prefect import blocks


def load(name: str) -> Block:
    """Load the block, once it is known to exist, to notify, and to have a URL that can be read here."""
    slug, _, own_name = name.rpartition("/")
    try:
        block = Block.load(name) if slug else blocks.Webhook.load(name)
    except (ValueError, KeyError) as error:
        problem = "does not exist" if "Unable to find" in str(error) else "is not valid"
        raise BadInput(
            f"`notify`: the block `{name}` {problem}. Create a webhook with "
            f"`benchgate block set notify {own_name} url=env:WEBHOOK_URL` and say `notify: {own_name}`, "
            "or create any notification block in the Prefect UI and say `notify: TYPE/NAME`."
        ) from None
    assert isinstance(block, Block)
    if not hasattr(block, "notify"):
        raise BadInput(f"`notify`: the block `{name}` is of a type that sends no notifications.")
    if isinstance(block, blocks.Webhook):
        block.resolve_url()
    return block


def send(name: str, subject: str, body: str) -> None:
    """Send one message.

    Raises a BenchgateError that never quotes the service's URL, which is its password.
    """
    try:
        block = load(name)
        # By default, Prefect's blocks say nothing when a message is refused.
        with block.raise_on_failure() if isinstance(block, NotificationBlock) else nullcontext():
            block.notify(body, subject=subject)  # type: ignore[attr-defined]
    except BenchgateError:
        raise
    except Exception as error:
        cause = (
            f"status {error.response.status_code}"
            if isinstance(error, httpx.HTTPStatusError)
            else type(error).__name__
        )
        raise BenchgateError(f"The block `{name}` did not deliver the message ({cause}).") from None
