"""Keeping the sessions that the user asked about."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ctxrot_pipeline.config import Filters, name_matches
from ctxrot_pipeline.tables import Tables
from ctxrot_pipeline.times import as_utc


def apply_filters(tables: Tables, filters: Filters) -> Tables:
    """A session whose time, agent or model is unknown passes no filter on it."""
    if filters == Filters():
        return tables
    sessions = tables.sessions
    if filters.since:
        sessions = sessions.filter(pl.col("started_at") >= as_utc(filters.since))
    if filters.until:
        sessions = sessions.filter(pl.col("started_at") <= as_utc(filters.until))
    if filters.agents:
        sessions = _matching(sessions, "agent", filters.agents)
    if filters.models:
        calls = _matching(tables.steps, "model", filters.models)
        sessions = sessions.join(calls, on="session_key", how="semi", maintain_order="left")

    def kept(table: pl.DataFrame) -> pl.DataFrame:
        return table.join(sessions, on="session_key", how="semi", maintain_order="left")

    return replace(
        tables,
        sessions=sessions,
        steps=kept(tables.steps),
        tool_calls=kept(tables.tool_calls),
        reuses=kept(tables.reuses),
        messages=kept(tables.messages),
        file_accesses=kept(tables.file_accesses),
    )


def _matching(table: pl.DataFrame, column: str, patterns: Sequence[str]) -> pl.DataFrame:
    names = [
        name
        for name in table[column].drop_nulls().unique()
        if any(name_matches(name, pattern) for pattern in patterns)
    ]
    return table.filter(pl.col(column).is_in(pl.Series(names, dtype=pl.String).implode()))
