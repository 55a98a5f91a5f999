"""The totals again, by agent and by model."""

from collections import defaultdict
from typing import Any

import polars as pl

from ctxrot_pipeline.display import counted
from ctxrot_pipeline.report.model import Column, Run, Section, Table
from ctxrot_pipeline.report.numbers import dollars, percent, whole
from ctxrot_pipeline.tables import ledger_totals

_LISTED = 20
_COLUMNS = [
    Column("Sessions"),
    Column("Flagged"),
    Column("Succeeded", meaning="of the sessions whose outcome is known"),
    Column("Calls"),
    Column("Context tokens"),
    Column("Output tokens"),
    Column("Cached", meaning="share of context tokens read from the prompt cache"),
    Column("Cost"),
    Column("Per turn", meaning="mean cost of a priced call"),
]


def by_agent(run: Run) -> Section | None:
    sessions = run.tables.sessions
    steps = run.tables.steps.join(sessions.select("session_key", "agent"), on="session_key")
    return _section("agent", sessions, steps, "Each session counts under its agent.")


def by_model(run: Run) -> Section | None:
    steps = run.tables.steps.with_columns(_with_provider(run.tables.steps["model"]))
    sessions = run.tables.sessions.drop("model").join(
        steps.select("session_key", "model").unique(), on="session_key"
    )
    introduction = "Each call counts under its own model, so a session can be in several rows."
    return _section("model", sessions, steps, introduction)


def _with_provider(models: pl.Series) -> pl.Series:
    """A bare name joins its prefixed twin, if it has just one."""
    twins = defaultdict(list)
    for name in models.drop_nulls().unique():
        if "/" in name:
            twins[name.rpartition("/")[2]].append(name)
    return models.replace({bare: names[0] for bare, names in twins.items() if len(names) == 1})


def _section(
    key: str, sessions: pl.DataFrame, steps: pl.DataFrame, introduction: str
) -> Section | None:
    of_sessions = sessions.group_by(key).agg(
        sessions=pl.len(),
        scored=pl.col("max_repetition").count(),
        flagged=pl.col("flagged").sum(),
        judged=pl.col("success").count(),
        succeeded=pl.col("success").sum(),
    )
    of_steps = steps.group_by(key).agg(**ledger_totals(), calls=(~pl.col("copied")).sum())
    groups = (
        of_sessions.join(of_steps, on=key, how="left", nulls_equal=True)
        .with_columns(pl.col("calls", "estimated_calls", "unpriced_calls").fill_null(0))
        .sort("context_tokens", key, descending=[True, False], nulls_last=True)
    )
    if groups.is_empty():
        return None
    rows = [[group[key], *_figures(group)] for group in groups.head(_LISTED).to_dicts()]
    more = groups.height - len(rows)
    footnote = f"{counted(more, f'smaller {key}')} not shown." if more else None
    return Section(
        f"By {key}", introduction, Table([Column(key.title(), "name"), *_COLUMNS], rows, footnote)
    )


def _figures(group: dict[str, Any]) -> list[str | None]:
    estimated = group["estimated_calls"] > 0
    return [
        whole(group["sessions"]),
        whole(group["flagged"]) if group["scored"] else None,
        f"{group['succeeded']:,} of {group['judged']:,}" if group["judged"] else None,
        whole(group["calls"]),
        whole(group["context_tokens"], estimated),
        whole(group["output_tokens"], estimated),
        percent(group["cache_hit_rate"]),
        dollars(group["cost_usd"], group["unpriced_calls"], group["cost_estimated"]),
        dollars(group["cost_per_turn_usd"]),
    ]
