"""What `usage` prints. It fits 80 columns."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table

from ctxrot_pipeline.config import RunConfig, UsageBy
from ctxrot_pipeline.core.display import counted, printable
from ctxrot_pipeline.stages.fleet.usage_rows import DAYS_KEPT_BY_AGENTS, UsageRows
from ctxrot_pipeline.views.numbers import (
    abbreviated,
    cost_of,
    dollars,
    percent,
    rounded_down,
    whole,
)
from ctxrot_pipeline.views.terminal.printing import literal, plain_table

_FIGURES = ("Calls", "Read", "Cached", "Written", "Cost", "Waste")
_UNKNOWN = "n/a"
_SHORTEST_ID = 8


def usage_screen(
    usage: UsageRows, by: UsageBy, config: RunConfig, width: int
) -> Iterator[RenderableType]:
    totals = usage.totals
    if not totals["calls"]:
        yield literal("No call passes the filters.")
        return
    yield literal((_headline(totals), "bold"))
    yield ""
    yield _table(usage, by, width)
    yield ""
    yield from (literal((note, "dim")) for note in _notes(usage, by, config))


def cleanup_warning(agent: str) -> str:
    return (
        f"{agent} has probably deleted its sessions of more than {DAYS_KEPT_BY_AGENTS} days ago. "
        "A regular `ctxrot-pipeline run --keep 365d` keeps them from now on."
    )


def _headline(totals: Mapping[str, Any]) -> str:
    calls = f"{counted(totals['calls'], 'call')} in {counted(totals['sessions'], 'session')}"
    first, last = totals["first_day"], totals["last_day"]
    when = f", on {first}" if first == last else f", from {first} to {last}"
    cost = "" if totals["cost_usd"] is None else f"{cost_of(totals)} for "
    return f"{cost}{calls}{when if first else ''}."


def _table(usage: UsageRows, by: UsageBy, width: int) -> Table:
    title = "Week of" if by is UsageBy.WEEK else by.capitalize()
    rows = usage.rows
    cells = [_cells(row) for row in (*rows, usage.totals)]
    taken = sum(max(map(len, column)) + 2 for column in zip(_FIGURES, *cells, strict=True))
    names = _session_names(rows) if by is UsageBy.SESSION else [row["key"] for row in rows]
    table = plain_table(title, *_FIGURES, left=(title,))
    for number, name in enumerate(names):
        label = literal(name or "unknown")
        label.truncate(max(width - taken, cell_len(title)), overflow="ellipsis")
        table.add_row(label, *cells[number], end_section=number == len(names) - 1)
    table.add_row("Total", *cells[-1], style="bold")
    return table


def _cells(row: Mapping[str, Any]) -> list[str]:
    is_estimated = row["estimated_calls"] > 0
    cells = (
        whole(row["calls"]),
        _tokens(row["context_tokens"], is_estimated),
        percent(row["cache_hit_rate"]),
        _tokens(row["output_tokens"], is_estimated, is_floor=row["floor_calls"] > 0),
        cost_of(row),
        dollars(row["wasted_usd"]),
    )
    return [cell or _UNKNOWN for cell in cells]


def _tokens(count: int | None, is_estimated: bool, is_floor: bool = False) -> str | None:
    if count is None:
        return None
    if is_estimated:
        return f"~{abbreviated(count)}"
    return f"≥ {abbreviated(rounded_down(count))}" if is_floor else abbreviated(count)


def _session_names(rows: list[dict[str, Any]]) -> list[str]:
    """Enough of each id to tell it from the others, which `--session` takes, and its title."""
    ids = {row["key"] for row in rows}
    length = _SHORTEST_ID
    while len({each[:length] for each in ids}) < len(ids):
        length += 1
    return [printable(f"{row['key'][:length]} {row['title'] or ''}".strip()) for row in rows]


def _notes(usage: UsageRows, by: UsageBy, config: RunConfig) -> Iterator[str]:
    totals = usage.totals
    if left_out := totals["calls"] - sum(row["calls"] for row in usage.rows):
        yield f"Only the total has the other {counted(left_out, 'call')}; --limit lists more."
    if usage.sessions_without_calls:
        yield f"{counted(usage.sessions_without_calls, 'more session')} made no call."
    zone = f" Days are in {config.timezone or 'UTC'}." if by.is_period else ""
    yield f"Dollars are at API prices, also on a subscription.{zone}"
    yield "Read and Written are tokens. Waste is the most that could have been avoided."
    if totals["unpriced_calls"]:
        yield f"The cost leaves out {counted(totals['unpriced_calls'], 'unpriced call')}."
    if totals["floor_calls"]:
        yield "≥ marks a floor: the traces lack part of the output, or some sub-agents."
    if totals["cost_estimated"] or totals["estimated_calls"]:
        yield "~ marks an estimate."
