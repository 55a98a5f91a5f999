"""How contexts grow across the fleet, and what fills them."""

import math

import polars as pl

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import running_number
from ctxrot_pipeline.traces.model import MAIN_THREAD
from ctxrot_pipeline.views.fleet import charts
from ctxrot_pipeline.views.fleet.model import Chart, Run, Section
from ctxrot_pipeline.views.numbers import rounded

_FEWEST_FOR_A_BAND = 5
_POINTS = 300


def context_growth(run: Run) -> Section | None:
    context = pl.col("context_tokens")
    steps = run.tables.gathered(
        lambda scan: (
            scan("steps")
            .filter(thread=MAIN_THREAD)
            .with_columns(step=running_number("session_key").cast(pl.Int32))
            .drop_nulls("context_tokens")
            .select("step", context, is_first=pl.col("session_key").is_first_distinct())
        )
    )
    fewest = min(_FEWEST_FOR_A_BAND, steps["is_first"].sum())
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
        f"The median context is {rounded(first['median'])} tokens at call {first['step']} "
        f"({counted(first['sessions'], 'session')}) and {rounded(last['median'])} at "
        f"call {last['step']:,} ({counted(last['sessions'], 'session')})."
    )
    svg = charts.growth_band(bands.gather_every(math.ceil(bands.height / _POINTS)))
    return Section(
        "Context growth",
        "The line is the median context at each call of the main conversation, among the sessions "
        "that got that far. The band holds the middle 80% of them.",
        charts=[Chart("growth-fleet.svg", description, svg)],
    )
