"""Money is an integer number of micro-dollars everywhere but at the edges."""

import math
import re
from decimal import ROUND_HALF_UP, ROUND_UP, Decimal

from benchgate.errors import BadInput

MICRO = 1_000_000


def micro(dollars: float) -> int:
    return int((Decimal(str(dollars)) * MICRO).to_integral_value(ROUND_HALF_UP))


def usd(amount: int | None) -> float | None:
    return None if amount is None else amount / MICRO


def show(amount: int | None) -> str:
    return show_usd(usd(amount))


def show_usd(dollars: float | None) -> str:
    """Format dollars: cents for sums of a dollar and more, four places below that, and never a false zero."""
    if dollars is None:
        return "unknown"
    if abs(dollars) >= 1 or math.isclose(dollars, round(dollars, 2)):
        return f"${dollars:,.2f}"
    return f"${dollars:.4f}" if abs(dollars) >= 0.0001 else f"${dollars:.6f}"


def about(dollars: float) -> str:
    """Format an estimate, to two significant digits."""
    rounded = float(f"{dollars:.2g}")
    return f"${rounded:,.0f}" if abs(rounded) >= 10 else show_usd(rounded)


def whole(dollars: float) -> str:
    """Format a sum that a user gave, with no cents unless it has some."""
    return show_usd(dollars).removesuffix(".00")


def rounded_up(dollars: float) -> float:
    """Round up to two significant digits, as a person would set a ceiling."""
    exact = Decimal(str(dollars))
    return float(exact.quantize(Decimal(1).scaleb(exact.adjusted() - 1), ROUND_UP)) if dollars else 0


def parse_dollars(value: object) -> object:
    """Read `25`, `$25`, `25 USD`, `1,250.50` or `25,00`. Refuse `1,250`, which has two readings."""
    if isinstance(value, bool):
        raise ValueError("expected an amount of dollars, such as 25")
    if not isinstance(value, str):
        return value
    text = re.sub(r"(?i)^(us\$|\$|usd)\s*|\s*(\$|usd)$", "", value.strip())
    if re.fullmatch(r"\d+(\.\d*)?|\.\d+", text):
        return float(text)
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"\d+,\d{1,2}", text):
        return float(text.replace(",", "."))
    raise ValueError(f"cannot read {value!r} as dollars; write it like 25 or 1250.50")


def from_option(option: str, text: str) -> float:
    try:
        return float(str(parse_dollars(text)))
    except ValueError as error:
        raise BadInput(f"{option}: {error}.") from None
