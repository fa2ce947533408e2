"""What a strategy must be and return, and the ways in which it can be rejected."""

import hashlib
import json
import math
import re
import textwrap
from typing import Literal

from benchgate.quant.backtest import Decision

MAX_SOURCE_BYTES = 24_000
"""As JSON, the form in which the auditor is sent it, so that the plan can bound that call."""
_BELOW_ZERO, _ABOVE_ONE = 1e-9, 1e-6
"""Room for rounding."""
_FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,})[^`\n]*\n(.*?)^[ \t]*\1[ \t]*$", re.DOTALL | re.MULTILINE)

type Fault = Literal["leak", "contract", "error"]

TEXT = f"""\
Write one Python module that defines `on_bar(ctx)`. It is called once after each day's close, in order, in one
process, so it may keep state in globals. `ctx` has these attributes:

- `symbols`: a list of names. The first is the index.
- `t`: the number of today, from 0.
- `history[symbol].open`, `.high`, `.low`, `.close` and `.volume`: lists of floats for days 0 to `t`.
- `weights[symbol]`: the share of equity now held in it.
- `equity`: a float that starts at 1.

Return None to leave the positions as they are, or the new weights as `{{symbol: weight}}`. A symbol that is
left out is sold. Weights are finite, at least 0, and sum to at most 1; the rest is cash, which earns nothing.

The module may import the standard library only, and is under {MAX_SOURCE_BYTES:,} bytes as JSON. It must be
deterministic. It is rejected if it indexes a history past day `t`, opens a file or a connection, starts a
process, or holds prices, days or symbols that were chosen with hindsight."""


class Rejected(Exception):
    """The candidate's own doing. The campaign goes on."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


def source_in(reply: str) -> str:
    """Return the last fenced block of an author's reply."""
    blocks = _FENCED.findall(reply.replace("\r\n", "\n"))
    if not blocks:
        raise Rejected("contract", "The reply has no fenced block of code.")
    source = textwrap.dedent(blocks[-1][1]).encode(errors="replace").decode()
    if not source.strip():
        raise Rejected("contract", "The reply's last fenced block is empty.")
    if len(json.dumps(source)) > MAX_SOURCE_BYTES:
        raise Rejected("contract", f"The source is longer than {MAX_SOURCE_BYTES:,} bytes as JSON.")
    return source


def source_hash(source: str) -> str:
    return "sha256:" + hashlib.sha256(source.encode()).hexdigest()


def decision(returned: object, symbols: tuple[str, ...]) -> Decision:
    """Check what `on_bar` returned: None, `{symbol: weight}`, or a list of `{"symbol", "weight"}`."""
    if returned is None:
        return None
    if isinstance(returned, dict):
        pairs = list(returned.items())
    elif isinstance(returned, list) and all(
        isinstance(item, dict) and item.keys() == {"symbol", "weight"} for item in returned
    ):
        pairs = [(item["symbol"], item["weight"]) for item in returned]
    else:
        raise Rejected("contract", f"It returned {returned!r:.100}, which is neither weights nor None")
    weights: dict[str, float] = {}
    for symbol, weight in pairs:
        if symbol not in symbols:
            raise Rejected("contract", f"It named the unknown symbol {symbol!r:.40}")
        if symbol in weights:
            raise Rejected("contract", f"It named {symbol} twice")
        if type(weight) not in (int, float) or not -_BELOW_ZERO <= weight <= 1 + _ABOVE_ONE:
            raise Rejected(
                "contract", f"It gave {symbol} the weight {weight!r:.40}, not a number from 0 to 1"
            )
        weights[symbol] = max(float(weight), 0.0)
    if (total := math.fsum(weights.values())) > 1 + _ABOVE_ONE:
        raise Rejected("contract", f"Its weights sum to {total:.7g}, which is more than 1")
    return tuple(weights.get(symbol, 0.0) for symbol in symbols)
