"""A plan for the terminal, for Markdown, and for Prefect's narrow approval dialog."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from benchgate.runs.plan import Plan
from benchgate.util import money
from benchgate.util.markup import markdown, plain, some


def terminal(plan: Plan) -> Group:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for _, label, text in plan.rows:
        table.add_row(Text(plain(label)), Text(plain(text)))
    for warning in plan.warnings:
        table.add_row(Text("Warning", style="yellow"), Text(plain(warning)))
    return Group(Text(plain(plan.title), style="bold"), table, Text(f"Digest {plan.digest}", style="bold"))


def as_markdown(plan: Plan) -> str:
    rows = [*(row[1:] for row in plan.rows), *(("Warning", warning) for warning in plan.warnings)]
    table = [f"| **{markdown(label)}** | {markdown(text)} |" for label, text in rows]
    lines = [f"# {markdown(plan.title)}", "", "| | |", "|---|---|", *table, "", f"Digest `{plan.digest}`", ""]
    return "\n".join(lines)


def dialog(plan: Plan, *, link: str | None, remarks: list[str]) -> str:
    """Write the dialog: the money first, then each warning, and the code last, just above the field that
    takes it.
    """
    spending = [
        f"**Up to {markdown(money.show(plan.budget.ceiling))}** for **{plan.trials:,} trials**",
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
