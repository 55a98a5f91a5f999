"""A fleet's calls, tokens, cost and waste, added up by period or by who made them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from ctxrot_pipeline.config import UsageBy
from ctxrot_pipeline.core.tables import collected, joined, summed_waste, unified
from ctxrot_pipeline.core.times import as_utc
from ctxrot_pipeline.stages.analyse.metrics.usage import usage_totals
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.traces.agents import AGENTS

_DAY, _PROJECT = pl.col("day"), pl.coalesce("repository", "project")
PERIODS = {
    UsageBy.DAY: _DAY.dt.to_string("%Y-%m-%d"),
    UsageBy.WEEK: _DAY.dt.truncate("1w").dt.to_string("%Y-%m-%d"),
    UsageBy.MONTH: _DAY.dt.to_string("%Y-%m"),
}
_KEYS = {
    **PERIODS,
    UsageBy.MODEL: pl.col("model"),
    UsageBy.AGENT: pl.col("agent"),
    UsageBy.PROJECT: _PROJECT,
    UsageBy.SESSION: pl.col("session_id"),
}
_FIGURES = (
    *("calls", "context_tokens", "output_tokens", "cache_hit_rate", "cost_usd"),
    *("unpriced_calls", "floor_calls", "cost_estimated"),
)
# Claude Code and Gemini CLI delete a session once it has lain unused for this long.
KEPT_BY_AGENTS = timedelta(days=30)
_DELETING_FORMATS = ("claude-code", "gemini-cli")
# Nobody works every day, so the oldest session that is left may be this much younger.
_DAYS_OFF = timedelta(days=5)


@dataclass(frozen=True)
class Usage:
    # Periods come oldest first, and all else dearest first. An unknown `key` is null.
    rows: pl.DataFrame
    totals: dict[str, Any]


def usage_by(fleet: Fleet, by: UsageBy, most: int | None = None) -> Usage:
    """With `most`, only the latest periods or the dearest rows are listed. The totals hold all."""
    sessions = fleet.sessions.select(
        "session_key", "session_id", "agent", "repository", "project", "title"
    )
    usage = collected(fleet.scan("usage").filter(pl.col("calls").fill_null(1) > 0))
    usage = joined(usage.with_columns(unified(usage["model"])), sessions, "session_key")
    figures = {
        "sessions": pl.col("session_key").n_unique(),
        **{name: usage_totals()[name] for name in _FIGURES},
        **summed_waste(),
    }
    # Two sessions may have one id.
    of_a_session = [pl.col("session_key"), _PROJECT.alias("project"), pl.col("title")]
    own = of_a_session if by is UsageBy.SESSION else []
    rows = usage.group_by(_KEYS[by].alias("key"), *own).agg(**figures)
    if by in PERIODS:
        rows = rows.sort("key").tail(most or rows.height)
    else:
        order = ("cost_usd", "context_tokens", "key")
        rows = rows.sort(order, descending=[True, True, False], nulls_last=True)
        rows = rows.head(most or rows.height)
    totals = usage.select(**figures, first_day=_DAY.min(), last_day=_DAY.max())
    return Usage(rows, totals.row(0, named=True))


def agents_that_deleted_sessions(fleet: Fleet) -> list[str]:
    """Those whose oldest session is just as old as their own clean-up would leave it."""
    used = pl.coalesce("ended_at", "started_at")
    spans = collected(
        fleet.ledger.scan("sessions")
        .filter(pl.col("format").is_in(_DELETING_FORMATS))
        .group_by("format")
        .agg(oldest=used.min(), span=used.max() - used.min())
        .filter(
            pl.col("span").is_between(
                KEPT_BY_AGENTS - _DAYS_OFF, KEPT_BY_AGENTS + timedelta(days=1)
            )
        )
        .sort("format")
    )
    since: datetime | None = fleet.config.filters.since
    return [
        AGENTS[name].name
        for name, oldest, _ in spans.iter_rows()
        if since is None or as_utc(since) < oldest
    ]
