"""Results as Rich renderables. A user's text is always passed as `Text`, so it is never parsed as markup."""

from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from forensictool.analyses.base import Summary
from forensictool.formatting import escape_controls

_OUTCOME_STYLES = {
    "manipulated": "bold red",
    "altered": "bold red",
    "generated": "bold red",
    "overlaid": "bold yellow",
    "inconclusive": "yellow",
    "invalid": "yellow",
}


def to_text(value: object, style: str = "") -> Text:
    return Text(escape_controls(str(value)), style)


def render_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*map(_render_cell, row))
    return table


def render_heading(path: Path, summary: Summary) -> Text:
    return Text.assemble(to_text(path, "bold"), ": ", _render_cell(summary.outcome or summary.text))


def render_body(summary: Summary) -> RenderableType:
    """The conclusion, the other findings, a table, and the caveats."""
    has_conclusion = summary.outcome and summary.is_detailed
    parts: list[RenderableType] = [to_text(summary.text, "bold")] if has_conclusion else []
    if details := summary.list_details():
        parts.append(_render_list(details))
    if summary.table and summary.table.rows:
        parts.append(render_table(*summary.table))
    if summary.caveats:
        parts.append(Group(Text("Caveats", "dim"), _render_list(summary.caveats, "dim")))
    return Group(*(Padding(part, (0, 0, 1, 2), expand=False) for part in parts))


def _render_list(items: Iterable[str], style: str = "") -> Table:
    grid = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for item in items:
        grid.add_row("-", to_text(item), style=style)
    return grid


def _render_cell(value: object) -> Text:
    if isinstance(value, list):
        return Text("\n").join(map(to_text, value))
    return to_text(value, _OUTCOME_STYLES.get(value, "") if isinstance(value, str) else "")
