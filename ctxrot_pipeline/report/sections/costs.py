"""Where the cost figures come from, and how they spread over time."""

import polars as pl

from ctxrot_pipeline.display import counted
from ctxrot_pipeline.report.model import Column, Run, Section, Table
from ctxrot_pipeline.report.numbers import dollars, percent, whole

_DAYS_LISTED = 14
_SOURCES = {
    "recorded": "Recorded in the trace",
    "session_total": "Shared out from a recorded total",
    "computed": "Computed from usage and prices",
    "estimated": "Computed from estimated tokens",
    "cache_hit": "Answered from DSPy's cache",
    "unpriced": "Unpriced",
    "failed": "Failed",
}


def cost_sources(run: Run) -> Section | None:
    totals, sources = run.summary.totals, run.summary.cost_sources
    if not totals.calls:
        return None
    rows = [
        [
            words,
            whole(source.calls),
            percent(source.calls / totals.calls),
            dollars(source.cost_usd),
            percent(source.cost_usd / totals.cost_usd)
            if source.cost_usd and totals.cost_usd
            else None,
        ]
        for name, words in _SOURCES.items()
        if (source := sources.get(name))
    ]
    rates = [
        f"{dollars(rate)} {unit}"
        for rate, unit in (
            (totals.cost_per_turn_usd, "per turn (a priced model call)"),
            (totals.cost_per_hour_usd, "per hour of session, idle time included"),
        )
        if rate is not None
    ]
    introduction = f"On average {' and '.join(rates)}." if rates else "No call has a price."
    if unpriced := _unpriced_models(run):
        introduction += f" A config file can price the {counted(unpriced, 'model')} without one."
    columns = [
        Column("Source", "word"),
        *map(Column, ("Calls", "Share of calls", "Cost", "Share of cost")),
    ]
    return Section("Cost", introduction, Table(columns, rows))


def by_day(run: Run) -> Section | None:
    days = run.summary.days
    if not days:
        return None
    rows = [
        [
            str(day.day),
            whole(day.calls),
            whole(day.context_tokens),
            dollars(day.cost_usd, day.unpriced_calls),
        ]
        for day in reversed(days[-_DAYS_LISTED:])
    ]
    undated = run.summary.totals.calls - sum(day.calls for day in days)
    notes = [f"{counted(len(days) - len(rows), 'earlier day')} in summary.json."] * (
        len(days) > len(rows)
    )
    notes += [f"No date is known for {counted(undated, 'call')}."] * bool(undated)
    columns = [Column("Day", "word"), *map(Column, ("Calls", "Context tokens", "Cost"))]
    introduction = f"Each call counts on its own day, in {run.summary.timezone}."
    return Section("By day", introduction, Table(columns, rows, " ".join(notes) or None))


def _unpriced_models(run: Run) -> int:
    is_unpriced = (pl.col("cost_source") == "unpriced") & pl.col("context_tokens").is_not_null()
    return run.tables.steps.filter(is_unpriced)["model"].drop_nulls().n_unique()
