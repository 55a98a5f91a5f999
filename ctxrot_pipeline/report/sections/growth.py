"""How contexts grow across the fleet, and which tools they grow by."""

import polars as pl

from ctxrot_pipeline.display import counted
from ctxrot_pipeline.report import charts
from ctxrot_pipeline.report.model import Chart, Column, Run, Section, Table
from ctxrot_pipeline.report.numbers import percent, whole
from ctxrot_pipeline.tables import known_sum
from ctxrot_pipeline.trace import MAIN_THREAD

_FEWEST_FOR_A_BAND = 5
_POINTS = 300
_TOOLS_LISTED = 10


def context_growth(run: Run) -> Section | None:
    context = pl.col("context_tokens")
    steps = (
        run.tables.steps.filter(pl.col("thread") == MAIN_THREAD)
        .select("session_key", context, step=pl.int_range(1, pl.len() + 1).over("session_key"))
        .drop_nulls()
    )
    fewest = min(_FEWEST_FOR_A_BAND, steps["session_key"].n_unique())
    bands = (
        steps.group_by("step")
        .agg(
            sessions=pl.len(),
            low=context.quantile(0.1, "linear"),
            median=context.median(),
            high=context.quantile(0.9, "linear"),
        )
        .filter(pl.col("sessions") >= fewest)
        .sort("step")
    )
    if bands.height < 2:
        return None
    first, last = bands.row(0, named=True), bands.row(-1, named=True)
    description = (
        f"The median context is {first['median']:,.0f} tokens at step {first['step']} "
        f"({counted(first['sessions'], 'session')}) and {last['median']:,.0f} at step "
        f"{last['step']:,} ({counted(last['sessions'], 'session')})."
    )
    svg = charts.growth_band(bands.gather_every(-(-bands.height // _POINTS)))
    return Section(
        "Context growth",
        "The line is the median context at each step of the main thread, among the sessions that "
        "got that far. The band holds the middle 80% of them.",
        charts=[Chart("growth-fleet.svg", description, svg)],
    )


def tools(run: Run) -> Section | None:
    sums = (
        known_sum(pl.col(name)) for name in ("calls", "errors", "output_tokens", "growth_tokens")
    )
    impact = (
        run.tables.tools.group_by("tool_name")
        .agg(sums)
        .sort(
            "growth_tokens", "calls", "tool_name", descending=[True, True, False], nulls_last=True
        )
    )
    if impact.is_empty():
        return None
    growth = float(run.tables.sessions["context_growth"].sum())
    columns = [
        Column("Tool", "name"),
        Column("Calls"),
        Column("Errors"),
        Column("Result tokens", meaning="size of all its results, counted from their text"),
        Column("Share of growth", meaning="its results' part in all that contexts grew by"),
    ]
    rows = [
        [name, whole(calls), whole(errors), whole(tokens), percent(_share(grown, growth))]
        for name, calls, errors, tokens, grown in impact.head(_TOOLS_LISTED).iter_rows()
    ]
    more = impact.height - len(rows)
    return Section(
        "Tools",
        "A tool's result is read again by every later call. The rest of the growth is the model's "
        "own replies, user messages, and whatever the traces don't show.",
        Table(columns, rows, f"{counted(more, 'more tool')} in tools.parquet." if more else None),
    )


def _share(part: float | None, total: float) -> float | None:
    return part / total if part is not None and total else None
