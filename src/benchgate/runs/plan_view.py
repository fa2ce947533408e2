"""A plan for the terminal, for Markdown, and for Prefect's narrow approval dialog."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from benchgate.runs.plan import Plan, Row, RowKey
from benchgate.util import money
from benchgate.util.markup import count, markdown, plain, some

DETAILS: tuple[RowKey, ...] = ("detail", "routing", "evidence", "output")
"""The rows that a plan shows only when asked, so that it fits a screen."""


def terminal(plan: Plan, *, details: bool = False) -> Group:
    """Lay out the plan with its warnings, and then the details or else where to find them."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold cyan", no_wrap=True)
    table.add_column(overflow="fold")
    main, folded = _split(plan)
    for _, label, text in main:
        table.add_row(Text(plain(label)), Text(plain(text)))
    for warning in plan.warnings:
        table.add_row(Text("Warning", style="yellow"), Text(plain(warning)))
    if details:
        for _, label, text in folded:
            table.add_row(Text(plain(label)), Text(plain(text)))
    elif folded:
        labels = ", ".join(dict.fromkeys(row.label.lower() for row in folded))
        table.add_row(
            Text("Details"), Text(f"`benchgate plan --details` shows: {plain(labels)}.", style="dim")
        )
    return Group(Text(plain(plan.title), style="bold"), table, Text(f"Digest {plan.digest}", style="bold"))


def _split(plan: Plan) -> tuple[list[Row], list[Row]]:
    """Separate the details from the main rows. A plan to resume or to upload is short, and has none."""
    folded = [row for row in plan.rows if row.key in DETAILS and plan.action == "run"]
    return [row for row in plan.rows if row not in folded], folded


def as_markdown(plan: Plan) -> str:
    main, folded = _split(plan)
    warnings = (("Warning", warning) for warning in plan.warnings)
    rows = [*(row[1:] for row in main), *warnings, *(row[1:] for row in folded)]
    table = [f"| **{markdown(label)}** | {markdown(text)} |" for label, text in rows]
    lines = [f"# {markdown(plan.title)}", "", "| | |", "|---|---|", *table, "", f"Digest `{plan.digest}`", ""]
    return "\n".join(lines)


def dialog(plan: Plan, *, link: str | None, remarks: list[str]) -> str:
    """Write the dialog: the money, then each warning, then the code, just above the field that takes it."""
    spending = [
        f"**Up to {markdown(money.show(plan.budget.ceiling))}** for **{count(plan.trials, 'trial')}**",
        *(f"Estimate: {markdown(row.text)}" for row in plan.rows if row.key == "estimate"),
        f"Models: {markdown(some(plan.reachable))}",
    ]
    paragraphs = [
        *(f"> {markdown(remark)}" for remark in remarks),
        *(
            spending
            if plan.action != "publish"
            else [f"**{markdown(label)}**: {markdown(text)}" for _, label, text in plan.rows[:3]]
        ),
        markdown(plan.title),
        *(f"**Warning:** {markdown(warning)}" for warning in plan.warnings),
        (f"[Read the full plan]({link}). " if link else "") + f"To approve it, type the code `{plan.code}`.",
    ]
    return "\n\n".join(paragraphs)
