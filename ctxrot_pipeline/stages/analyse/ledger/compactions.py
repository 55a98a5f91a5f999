"""Compactions that a trace doesn't mark, found from the drop in context that they leave."""

from dataclasses import replace

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.model_names import one_spelling
from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, Tables, joined


def with_compactions(tables: Tables, thresholds: Thresholds) -> Tables:
    least_drop = pl.min_horizontal(
        thresholds.compaction_drop_tokens,
        pl.col("context_window") * thresholds.compaction_drop_share,
    )
    has_dropped = (
        tables.steps.select(-pl.col("context_growth") > least_drop).to_series().fill_null(False)
    )
    if has_dropped.any():
        # Where a format marks its compactions, a context that shrinks without one had none.
        marking = tables.sessions.filter("marks_compactions")["session_key"].implode()
        has_dropped &= _goes_on(tables.steps) & ~tables.steps["session_key"].is_in(marking)
    steps = tables.steps.with_columns(
        after_compaction=pl.col("after_compaction") | has_dropped,
        compaction_source=pl.when("after_compaction")
        .then(pl.lit("marker"))
        .when(has_dropped)
        .then(pl.lit("drop")),
    ).drop("after_rewind")
    messages = _retired(tables.messages, steps) if has_dropped.any() else tables.messages
    return replace(tables, steps=steps, messages=messages)


def _goes_on(steps: pl.DataFrame) -> pl.Series:
    """Whether each call's prompt continues that of the call before."""
    # A call to another model is a prompt of its own, not a shorter form of the last one.
    model = pl.col("model").replace(one_spelling(steps["model"].unique().drop_nulls()))
    goes_on = model.eq_missing(model.shift().over(THREAD_KEY)) & ~pl.col("after_rewind")
    # The call that writes a summary may see only excerpts; the compaction comes after it.
    return steps.select(goes_on & ~pl.col("summarises")).to_series().fill_null(False)


def _retired(messages: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """At a drop, all but the system prompt leaves the context, unless the trace says what did."""
    shown = messages.select("session_key", step="left_step").drop_nulls().unique()
    drops = (
        steps.filter(compaction_source="drop")
        .join(shown, on=STEP_KEY, how="anti")
        .select(*THREAD_KEY, dropped_at="step")
        .sort("dropped_at")
    )
    leaving = (
        messages.filter(pl.col("role") != "system", pl.col("entered_step").is_not_null())
        .join(drops, on=THREAD_KEY, how="semi")
        .sort("entered_step")
        .join_asof(
            drops,
            left_on="entered_step",
            right_on="dropped_at",
            by=THREAD_KEY,
            strategy="forward",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .select("session_key", "position", "dropped_at")
    )
    return (
        joined(messages, leaving, ("session_key", "position"))
        .with_columns(left_step=pl.min_horizontal("left_step", "dropped_at"))
        .drop("dropped_at")
    )
