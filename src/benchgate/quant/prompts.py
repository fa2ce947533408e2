"""The shipped profiles' words, and what an author is shown."""

from benchgate.quant import baselines, contract
from benchgate.quant.scoring import Arena

PERSONAS = {
    "plain": "You write small, correct Python programs that do what the brief asks.",
    "researcher": (
        "You are a quantitative researcher. You start from a reason why a pattern should persist, use few "
        "parameters, and distrust any edge that trading costs would eat."
    ),
}
LENS = (
    "Look for an edge in risk before return: volatility comes in spells, and correlations rise under stress. "
    "Size positions by risk, step aside in stress, and trade seldom."
)
AUDITOR = "You review trading code for look-ahead bias. You reply with JSON only."
OPENING = "Propose a long-only daily trading strategy."


def brief(arena: Arena, tried: int) -> str:
    """Write the authors' brief.

    It has no dates, prices or window positions: a model could match them with history that it remembers.
    """
    rules = arena.rules
    rivals = "\n".join(
        f"- {name} {baselines.RULES[name]}. Sharpe over all days: {result.figures()['sharpe']:.2f}."
        for name, result in arena.baselines.items()
    )
    return f"""\
{OPENING} This is try {tried} of the campaign.

{contract.TEXT}

The market has {len(arena.market.symbols)} symbols and {len(arena.market):,} trading days.
A decision is filled at the next day's open, and costs {rules.cost_bps:g} basis points of the value traded.

The baselines:
{rivals}

The strategy is scored in {rules.windows} windows of {rules.window_days} days, after {rules.warmup_days} days
of warm-up. Its excess in a window is its Sharpe less that of the best baseline there. It is accepted if the
excess is positive in at least {rules.wins_needed} windows, and at least {arena.bar(tried):.3f} on average.

Say in a few lines why it should work. End with the whole module in one fenced block of code."""
