"""The size of the context: estimating it, its growth, and what it grew by."""

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, joined, ratio
from ctxrot_pipeline.traces.model import CLAUDE_CODE


def with_estimates(steps: pl.DataFrame, messages: pl.DataFrame) -> pl.DataFrame:
    """Where the provider gave no count, stand in the tokens of text and images, and say so."""
    size = pl.col("tokens") + pl.col("image_tokens")
    changes = (
        pl.concat(
            [
                messages.select("session_key", step="entered_step", change=size),
                messages.select("session_key", step="left_step", change=-size),
            ]
        )
        .group_by(STEP_KEY)
        .agg(pl.col("change").sum())
    )
    # The last real count also covers what the trace doesn't show, so go on from there.
    unseen = (pl.col("context_tokens") - pl.col("counted")).forward_fill().over(THREAD_KEY)
    anchored = pl.col("counted") + unseen.fill_null(0)
    cached = pl.sum_horizontal("cache_read_tokens", "cache_write_tokens")
    has_text = pl.col("text_tokens").count().over("session_key") > 0
    context, output = pl.col("context_tokens"), pl.col("output_tokens")
    is_shared = pl.col("usage_is_shared")
    return (
        joined(steps, changes, STEP_KEY)
        .with_columns(counted=pl.col("change").fill_null(0).cum_sum().over(THREAD_KEY))
        .with_columns(
            estimate=pl.when(has_text & ~pl.col("failed") & (anchored > 0)).then(
                pl.max_horizontal(anchored, cached)
            )
        )
        .with_columns(
            context.fill_null(pl.col("estimate")),
            output.fill_null(pl.col("text_tokens")),
            context_estimated=context.is_null() & pl.col("estimate").is_not_null() | is_shared,
            output_estimated=output.is_null() & pl.col("text_tokens").is_not_null() | is_shared,
        )
        .drop("usage_is_shared", "change", "counted", "estimate")
    )


def with_growth(steps: pl.DataFrame) -> pl.DataFrame:
    context, estimated = pl.col("context_tokens"), pl.col("context_estimated")

    def at_last_known(value: pl.Expr) -> pl.Expr:
        return pl.when(context.is_not_null()).then(value).forward_fill().shift().over(THREAD_KEY)

    return steps.with_columns(
        # An estimate misses what the trace doesn't show, so it can't be taken from a real count.
        context_growth=pl.when(estimated == at_last_known(estimated)).then(
            context - at_last_known(context)
        ),
    )


def with_efficiency(
    steps: pl.DataFrame, sessions: pl.DataFrame, thresholds: Thresholds
) -> pl.DataFrame:
    """Claude Code often logs a reply's output count before it is final; its text then says more."""
    by_claude = sessions.filter(pl.col("agent") == CLAUDE_CODE)["session_key"].implode()
    is_too_low = pl.col("text_tokens") > thresholds.placeholder_factor * pl.col("output_tokens")
    output = pl.when("output_is_floor").then("text_tokens").otherwise("output_tokens")
    return steps.with_columns(
        output_is_floor=(pl.col("session_key").is_in(by_claude) & is_too_low).fill_null(False)
    ).with_columns(efficiency_ratio=ratio(output, pl.col("context_tokens")))


def with_growth_shares(messages: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Share each step's growth among the messages that it read for the first time.

    No message gets more than its own size: the rest came from something the trace doesn't show.
    """
    growth = steps.select(
        "session_key", entered_step="step", growth=pl.col("context_growth").clip(0)
    )
    entered = pl.col("tokens").sum().over("session_key", "entered_step")
    scale = (pl.col("growth") / pl.max_horizontal(entered, 1)).clip(upper_bound=1)
    return (
        joined(messages, growth, ("session_key", "entered_step"))
        .with_columns(growth_tokens=pl.col("tokens") * scale)
        .drop("growth")
    )
