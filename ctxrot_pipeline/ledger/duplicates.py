"""Counting each session once, and each provider call once."""

from dataclasses import replace

import polars as pl

from ctxrot_pipeline.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.tables import Tables, problems_frame


def resolve_duplicates(tables: Tables) -> Tables:
    """Keep the best record of each session, under the session's lasting key."""
    ranked = tables.sessions.sort("rank", "generation", "source_file", "session_key")
    is_best = pl.col("identity").is_last_distinct()
    kept = ranked.filter(is_best)
    keys = kept.select("session_key", "identity")

    def rekeyed(table: pl.DataFrame) -> pl.DataFrame:
        return (
            table.join(keys, on="session_key", maintain_order="left")
            .with_columns(session_key="identity")
            .drop("identity")
            .sort("session_key", maintain_order=True)
        )

    return replace(
        tables,
        sessions=rekeyed(tables.sessions.drop("identity", "rank", "generation")),
        steps=rekeyed(tables.steps),
        tool_calls=rekeyed(tables.tool_calls),
        messages=rekeyed(tables.messages),
        problems=pl.concat([tables.problems, _notes(ranked.filter(~is_best), kept)]),
    )


def with_copied(steps: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """A call that two sessions hold belongs to the one that started first."""
    order = sessions.sort("started_at", "session_key", nulls_last=True).select(
        "session_key", order=pl.int_range(pl.len())
    )
    # Local servers and mocks reuse ids, so the call's time, size and text must agree too.
    call = ("provider_call_id", "timestamp", "context_tokens", "text_hash")
    is_identified = pl.col("provider_call_id").is_not_null() & ~pl.col("context_estimated")
    return (
        steps.join(order, on="session_key", maintain_order="left")
        .with_columns(copied=is_identified & (pl.col("order") > pl.col("order").min().over(call)))
        .drop("order")
    )


def _notes(dropped: pl.DataFrame, kept: pl.DataFrame) -> pl.DataFrame:
    place = ("source_file", "source_line", "source_pointer")
    pairs = dropped.select("identity", *place).join(
        kept.select("identity", *place), on="identity", suffix="_kept"
    )
    return problems_frame(
        Problem(
            Location(*row[1:4]),
            Code.DUPLICATE_SESSION,
            f"The session is counted from {Location(*row[4:])} instead.",
            Severity.NOTE,
        )
        for row in pairs.iter_rows()
    )
