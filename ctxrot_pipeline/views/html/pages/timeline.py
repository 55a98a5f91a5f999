"""Each session's steps and tool calls as columns. They come from the tables, and need no text."""

import msgspec
import polars as pl

from ctxrot_pipeline.config import RunConfig, Thresholds
from ctxrot_pipeline.core.tables import (
    CALL_KEY,
    STEP_KEY,
    THREAD_KEY,
    AnalysedTables,
    collected,
    joined,
)
from ctxrot_pipeline.stages.analyse.metrics.spend import CONTEXT_PARTS, context_by_part
from ctxrot_pipeline.views.session.outline import with_what_was_heard
from ctxrot_pipeline.views.session.steps import marks

# The shortest life of a provider's cache.
_PAUSE_MINUTES = 5
_LONGEST_NAME = 120


class Timelines:
    def __init__(self, tables: AnalysedTables, config: RunConfig) -> None:
        rows = with_what_was_heard(context_by_part(tables.steps, tables.messages), tables)
        self._steps = _by_session(_steps(rows.lazy(), config.thresholds))
        self._calls = _by_session(_calls(tables))

    def of(self, key: str) -> tuple[msgspec.Raw | None, msgspec.Raw | None]:
        """Its steps and its calls."""
        return self._steps.get(key), self._calls.get(key)


def _steps(steps: pl.LazyFrame, thresholds: Thresholds) -> pl.LazyFrame:
    interrupted = pl.when("interrupted").then(pl.lit("interrupted"))
    idle = pl.col("timestamp").diff().over(THREAD_KEY).dt.total_minutes()
    return steps.sort(STEP_KEY).select(
        "session_key",
        pl.col("thread").str.head(_LONGEST_NAME),
        "predictor",
        pl.col(CONTEXT_PARTS).fill_nan(0).round().cast(pl.Int64),
        context="context_tokens",
        written="output_tokens",
        cost=pl.col("cost_usd").round(6),
        isEstimate=(pl.col("context_estimated") | pl.col("output_estimated")).cast(pl.Int8),
        turn=pl.col("turn").fill_null(False).cast(pl.Int8),
        compaction=pl.col("after_compaction").cast(pl.Int8),
        pause=pl.when(idle >= _PAUSE_MINUTES).then(idle).otherwise(0),
        marks=pl.concat_str(marks(thresholds), interrupted, separator=", ", ignore_nulls=True),
    )


def _calls(tables: AnalysedTables) -> pl.LazyFrame:
    files = tables.file_accesses.lazy().select(*CALL_KEY, "path").unique(CALL_KEY, keep="first")
    state = pl.when(pl.col("stopped_by").is_not_null()).then(pl.lit("stopped"))
    return joined(tables.tool_calls.lazy().drop_nulls("step"), files, CALL_KEY).select(
        *CALL_KEY,
        tool=pl.col("tool_name").str.head(_LONGEST_NAME),
        subject=pl.coalesce("program", "path").str.head(_LONGEST_NAME),
        tokens="output_tokens",
        state=state.when("failed").then(pl.lit("failed")),
    )


def _by_session(table: pl.LazyFrame) -> dict[str, msgspec.Raw]:
    columns = table.group_by("session_key").agg(pl.all())
    texts = columns.select(
        "session_key", pl.struct(pl.exclude("session_key")).struct.json_encode().alias("json")
    )
    return {key: msgspec.Raw(text) for key, text in collected(texts).iter_rows()}
