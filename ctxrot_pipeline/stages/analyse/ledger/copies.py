"""Counting each provider call once, where resumed and forked sessions repeat it."""

import polars as pl

from ctxrot_pipeline.core.tables import joined
from ctxrot_pipeline.traces.model import CLAUDE_CODE, MAIN_THREAD

_STEPS_AT_MOST = 1 << 32
_USAGE = ("context_tokens", "cache_read_tokens", "cache_write_tokens")


def with_copied(steps: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """A call that two sessions hold belongs to the one that started first."""
    order = (
        sessions.select("session_key", "started_at", "agent")
        .sort("started_at", "session_key", nulls_last=True)
        .select(
            "session_key",
            order=pl.int_range(pl.len()),
            is_claude=pl.col("agent").eq_missing(CLAUDE_CODE),
        )
    )
    is_claude, call_id = pl.col("is_claude"), pl.col("provider_call_id")
    is_counted = pl.col("context_tokens").is_not_null() & ~pl.col("context_estimated")
    # Local servers and mocks reuse ids, so the time and text must agree too. Claude Code's ids
    # are real, and its copies may have new times and lack some of their lines.
    call = pl.struct(
        call_id,
        "context_tokens",
        pl.when(~is_claude).then(pl.struct("timestamp", "text_hash")).alias("rest"),
    )
    # Within a session, a sub-agent may replay its parent's history, or another sub-agent's.
    thread_start = pl.col("step").min().over("session_key", "thread")
    is_sub_agent = is_claude & (pl.col("thread") != MAIN_THREAD)
    holder = pl.col("holder")
    # Spans of one call in two files: the inner one names the wrapper that lies in the other.
    is_wrapper = call_id.is_in(steps["wrapper_id"].drop_nulls().implode()).fill_null(False)
    is_identified = call_id.is_not_null() & is_counted
    # The opentraces tool drops a transcript's ids, but keeps each call's time and usage.
    is_exported = is_claude & is_counted & call_id.is_null() & pl.col("timestamp").is_not_null()
    usage = (pl.col(name).fill_null(0) for name in _USAGE)
    has_original = (is_claude & is_identified).any().over("timestamp", *usage)
    output = pl.col("output_tokens")
    return (
        joined(steps, order, "session_key")
        .with_columns(
            call=call.hash(),
            holder=pl.col("order") * _STEPS_AT_MOST
            + pl.when(is_sub_agent).then(thread_start).otherwise(0),
        )
        .with_columns(
            # A copy may hold the final count where the original was cut off at a placeholder.
            output_tokens=pl.when(is_identified).then(output.max().over("call")).otherwise(output),
            copied=pl.col("copied")
            | (is_identified & (holder > holder.min().over("call")))
            | (is_exported & has_original)
            | is_wrapper,
        )
        .drop("order", "is_claude", "call", "holder", "wrapper_id")
    )
