"""Counting each session once, and each provider call once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from ctxrot_pipeline.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.tables import Tables, problems_frame


def resolve_duplicates(tables: Tables) -> Tables:
    """Keep the best record of each session, under the session's lasting key."""
    calls = tables.steps.group_by("session_key").agg(calls=pl.len())
    ranked = (
        tables.sessions.join(calls, on="session_key", how="left")
        .with_columns(pl.col("calls").fill_null(0))
        .sort("rank", "generation", "source_file", "session_key")
    )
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
        problems=pl.concat(
            [
                tables.problems,
                problems_frame(_replacements(ranked.filter(~is_best), kept)),
                problems_frame(_doubts(kept)),
            ]
        ),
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


def _replacements(dropped: pl.DataFrame, kept: pl.DataFrame) -> Iterator[Problem]:
    pairs = dropped.join(kept, on="identity", suffix="_kept", maintain_order="left")
    for row in pairs.iter_rows(named=True):
        message, severity = f"The session is counted from {_place(row, '_kept')}", Severity.NOTE
        if row["calls_kept"] < row["calls"] or row["agent_kept"] != row["agent"]:
            message, severity = (
                f"{message}, which has fewer calls or another agent",
                Severity.WARNING,
            )
        yield Problem(_place(row), Code.DUPLICATE_SESSION, f"{message}.", severity)


def _doubts(kept: pl.DataFrame) -> Iterator[Problem]:
    for row in kept.filter(pl.col("calls") == 0).iter_rows(named=True):
        yield Problem(_place(row), Code.NO_CALLS, "The session has no model call.", Severity.NOTE)
    # Across files, equal ids are usually one task run again.
    is_repeat = ~pl.struct("source_file", "session_id").is_first_distinct()
    message = "An earlier record has this id. Both count, so a snapshot's calls count twice."
    for row in kept.filter(is_repeat).iter_rows(named=True):
        yield Problem(_place(row), Code.AMBIGUOUS_SESSION, message, Severity.WARNING)


def _place(row: dict[str, Any], suffix: str = "") -> Location:
    return Location(*(row[f"source_{part}{suffix}"] for part in ("file", "line", "pointer")))
