"""Whether steps go wrong more often as the context fills, compared within each session.

Pooling all steps would mistake "hard tasks run longer" for rot.
"""

import math

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.summary import RotCurve
from ctxrot_pipeline.trace import MAIN_THREAD

# Student's t for a 95% interval over 20 sessions, and a little wide for more.
_STANDARD_ERRORS = 2.093


def rot_curve(steps: pl.DataFrame, tool_calls: pl.DataFrame, thresholds: Thresholds) -> RotCurve:
    halves = _rates_by_half(steps, tool_calls, thresholds)
    if halves.height < thresholds.rot_curve_min_sessions:
        return RotCurve("too_little_data", halves.height)
    low, high, spread = halves.select(
        pl.col("low", "high").mean(), spread=(pl.col("high") - pl.col("low")).std()
    ).row(0)
    margin = _STANDARD_ERRORS * spread / math.sqrt(halves.height)
    rise_low, rise_high = high - low - margin, high - low + margin
    return RotCurve(
        "rot" if rise_low > 0 else "none", halves.height, low, high, rise_low, rise_high
    )


def _rates_by_half(
    steps: pl.DataFrame, tool_calls: pl.DataFrame, thresholds: Thresholds
) -> pl.DataFrame:
    errors = tool_calls.group_by("session_key", "step").agg(pl.col("error").max())
    repeats = pl.col("ngram_jaccard") > thresholds.repetition
    context, is_bad = pl.col("context_tokens"), pl.col("is_bad")
    return (
        steps.filter(pl.col("thread") == MAIN_THREAD)
        # The first step can't repeat, which alone would make the emptier half look better.
        .filter(~pl.col("session_key").is_first_distinct() & ~pl.col("copied"))
        .join(errors, on=("session_key", "step"), how="left")
        .filter(context.is_not_null() & (repeats.is_not_null() | pl.col("error").is_not_null()))
        .with_columns(is_bad=repeats.fill_null(False) | pl.col("error").fill_null(False))
        .group_by("session_key")
        .agg(
            steps=pl.len(),
            low=is_bad.filter(context < context.median()).mean(),
            high=is_bad.filter(context > context.median()).mean(),
        )
        .filter(pl.col("steps") >= thresholds.rot_curve_min_steps)
        .drop_nulls()
        .sort("session_key")
    )
