"""A fleet's calls, tokens, cost and waste, added up by period or by who made them."""

from datetime import datetime, timedelta

import polars as pl

from ctxrot_pipeline.config import UsageBy
from ctxrot_pipeline.core.tables import collected, joined, summed_waste, unified
from ctxrot_pipeline.core.times import as_utc
from ctxrot_pipeline.stages.analyse.metrics.usage import usage_totals
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.fleet.usage_rows import DAYS_KEPT_BY_AGENTS, UsageRows
from ctxrot_pipeline.traces.agents import AGENTS

_DAY, _PROJECT = pl.col("day"), pl.coalesce("repository", "project")
_KEYS = {
    UsageBy.DAY: _DAY.dt.to_string("%Y-%m-%d"),
    UsageBy.WEEK: _DAY.dt.truncate("1w").dt.to_string("%Y-%m-%d"),
    UsageBy.MONTH: _DAY.dt.to_string("%Y-%m"),
    UsageBy.MODEL: pl.col("model"),
    UsageBy.AGENT: pl.col("agent"),
    UsageBy.PROJECT: _PROJECT,
    UsageBy.SESSION: pl.col("session_id"),
}
_FIGURES = (
    *("calls", "context_tokens", "output_tokens", "cache_hit_rate", "cost_usd"),
    *("unpriced_calls", "floor_calls", "cost_estimated", "estimated_calls"),
)
_DELETING_FORMATS = ("claude-code", "gemini-cli")
# Nobody works every day, so the oldest session that is left may be this much younger.
_DAYS_OFF = timedelta(days=5)


def usage_by(fleet: Fleet, by: UsageBy) -> UsageRows:
    sessions = fleet.sessions.select(
        "session_key", "session_id", "agent", "repository", "project", "title"
    )
    # The cache's order would otherwise decide the last digits of the sums.
    usage = collected(
        fleet.scan("usage").filter(pl.col("calls") > 0).sort("session_key", maintain_order=True)
    )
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
    if by.is_period:
        rows = rows.sort("key")
    else:
        order = ("cost_usd", "context_tokens", "key")
        rows = rows.sort(order, descending=[True, True, False], nulls_last=True)
    day = _KEYS[UsageBy.DAY]
    totals = usage.select(**figures, first_day=day.min(), last_day=day.max())
    idle = sessions.height - totals["sessions"].item()
    return UsageRows(rows.to_dicts(), totals.row(0, named=True), idle, _deleting_agents(fleet))


def _deleting_agents(fleet: Fleet) -> list[str]:
    """The agents whose oldest session is just as old as their own clean-up would leave it."""
    used, kept = pl.coalesce("ended_at", "started_at"), timedelta(days=DAYS_KEPT_BY_AGENTS)
    spans = collected(
        fleet.ledger.scan("sessions")
        .filter(pl.col("format").is_in(_DELETING_FORMATS))
        .group_by("format")
        .agg(oldest=used.min(), span=used.max() - used.min())
        .filter(pl.col("span").is_between(kept - _DAYS_OFF, kept + timedelta(days=1)))
        .sort("format")
    )
    since: datetime | None = fleet.config.filters.since
    return [
        AGENTS[name].name
        for name, oldest, _ in spans.iter_rows()
        if since is None or as_utc(since) < oldest
    ]
