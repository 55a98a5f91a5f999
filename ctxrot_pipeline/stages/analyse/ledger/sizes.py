"""Each message's size in the provider's own tokens."""

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, collected, joined, ratio

# Two tokenizers differ by less than this, so more growth came from something that we can't see.
_LARGEST_SCALE = 2.0


def with_scaled_tokens(messages: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """What entered at a step shares the room that the provider's counts leave for it."""
    counted = pl.col("tokens") + pl.col("image_tokens")

    def totals(step: str) -> pl.LazyFrame:
        return messages.lazy().group_by("session_key", step=step).agg(counted.sum().alias(step))

    entered, left = pl.col("entered_step"), pl.col("left_step").fill_null(0)
    context, growth = pl.col("context_tokens"), pl.col("context_growth")
    usual = pl.when(left == 0, growth > 0).then(ratio(growth, entered)).median().over(THREAD_KEY)
    room = (
        pl.when(growth.is_null() | pl.col("after_compaction"))
        .then(context)
        .otherwise((growth + left * pl.col("usual")).clip(0, context))
    )
    scales = (
        joined(
            joined(steps.lazy(), totals("entered_step"), STEP_KEY), totals("left_step"), STEP_KEY
        )
        .with_columns(usual=usual.fill_null(1.0).clip(upper_bound=_LARGEST_SCALE))
        .select(
            "session_key",
            entered_step="step",
            scale=pl.when(context.is_not_null()).then(
                pl.min_horizontal(ratio(room, entered), pl.max_horizontal("usual", 1.0))
            ),
        )
    )
    return collected(
        joined(messages.lazy(), scales, ("session_key", "entered_step"))
        .with_columns(scaled_tokens=counted * pl.col("scale"))
        .drop("scale")
    )
