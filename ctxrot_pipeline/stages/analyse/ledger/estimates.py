"""Which steps' estimated counts make a total an estimate."""

import polars as pl

from ctxrot_pipeline.traces.model import SIDE_THREAD

# A side call has no prompt to count, so its estimate is always a share of the agent's own total.
IS_SHARED_SIDE_CALL = pl.col("context_estimated") & pl.col("thread").str.starts_with(SIDE_THREAD)
ADDS_AN_ESTIMATE = (pl.col("context_estimated") | pl.col("output_estimated")) & ~IS_SHARED_SIDE_CALL
