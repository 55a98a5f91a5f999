"""Whether a change worked: one run's sessions before a date against those after it."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import known_sum, ratio, scan_table
from ctxrot_pipeline.policies.levers import WhatIf, require_known, what_if
from ctxrot_pipeline.stages.advice.savings import days_spanned
from ctxrot_pipeline.stages.compare.comparison import (
    Metric,
    change_of,
    rot_figures_of,
    sessions_of,
    values_of,
)
from ctxrot_pipeline.stages.compare.history import last_run_before
from ctxrot_pipeline.stages.fleet.summary import Change
from ctxrot_pipeline.stages.replay.what_if.breaches import COUNTED, breach_counts
from ctxrot_pipeline.stages.replay.what_if.calls import AgentCalls, by_agent

_CONFIDENCE = 0.95
_COST = pl.when(pl.col("unpriced_calls") == 0).then("cost_usd")
_PRICED_CALLS = ratio(pl.col("cost_usd"), pl.col("cost_per_turn_usd"))
_METRICS = (
    Metric("cost_per_call", _COST, _CONFIDENCE, per=_PRICED_CALLS),
    Metric("cost_per_user_turn", _COST, _CONFIDENCE, per=pl.col("user_turns").replace(0, None)),
    Metric(
        "flagged_share",
        pl.when(pl.col("rot_score").is_not_null()).then("flagged"),
        _CONFIDENCE,
        True,
    ),
    Metric("success_rate", pl.col("success"), _CONFIDENCE, is_share=True, higher_is_worse=False),
)
_PER_DAY = Metric("spend_per_day", pl.col("cost_usd"), _CONFIDENCE)
# With fewer breaches than this to be expected, seeing none shows nothing.
_FEWEST_EXPECTED = 3
# Some sessions run on with the old setting.
_FEW, _MANY = 0.1, 0.5


@dataclass(frozen=True)
class Side:
    sessions: int
    days: int | None
    cost_usd: float | None


@dataclass(frozen=True)
class SettingCheck:
    agent: str | None
    setting: str
    # Of the spend, by the last report before the date.
    predicted_share: float | None
    verdict: Literal["took_effect", "partly", "no_effect", "cannot_tell"]
    evidence: str


@dataclass(frozen=True)
class BeforeAfter:
    at: datetime
    before: Side
    after: Side
    undated_sessions: int
    changes: list[Change]
    predicted_at: datetime | None
    # Of the spend, for all of that report's replayed advice together.
    predicted_share: float | None
    settings: list[SettingCheck]


def before_and_after(folder: Path, at: datetime, config: RunConfig) -> BeforeAfter:
    sessions = sessions_of(folder)
    before, after = (
        sessions.filter((pl.col("started_at") >= at) == late) for late in (False, True)
    )
    if before.is_empty() or after.is_empty():
        side = "before" if before.is_empty() else "on or after"
        raise UsageError(f"No session of that run started {side} {at:%Y-%m-%d %H:%M} UTC.")
    changes = [
        change_of(
            each, values_of(each, rot_figures_of(before)), values_of(each, rot_figures_of(after))
        )
        for each in _METRICS
    ]
    changes.insert(2, change_of(_PER_DAY, _by_day(before), _by_day(after)))
    report = last_run_before(folder, at)
    advised = {
        (each.agent, f"{each.setting}={each.value}"): each.share
        for each in (report.advice if report else ())
        if each.basis == "what_if"
    }
    require_known(config.replay.what_if, sessions["agent"].unique().to_list())
    scan = partial(scan_table, folder / "tables")
    if (advised or config.replay.what_if) and "summarises" not in scan("steps").collect_schema():
        raise UsageError(f"An earlier release wrote {folder}; run again to check settings in it.")
    earlier = {each.name: each for each in by_agent(before, [scan], config)}
    checks = [
        _checked(change, earlier.get(later.name), later, advised.get((later.name, text)))
        for later in by_agent(after, [scan], config)
        for text in dict.fromkeys(
            [*(text for agent, text in advised if agent == later.name), *config.replay.what_if]
        )
        if (change := what_if(text, later.agent))
    ]
    return BeforeAfter(
        at,
        _side(before),
        _side(after),
        sessions["started_at"].null_count(),
        changes,
        report.created_at if report else None,
        report.advice_together.share if report and report.advice_together else None,
        checks,
    )


def _side(sessions: pl.DataFrame) -> Side:
    cost = sessions.select(known_sum(pl.col("cost_usd"))).item()
    return Side(sessions.height, days_spanned(sessions), cost)


def _by_day(sessions: pl.DataFrame) -> pl.Series:
    """Of the days on which priced sessions began."""
    days = sessions.drop_nulls("cost_usd").group_by(pl.col("started_at").dt.date())
    return days.agg(pl.col("cost_usd").sum()).sort("started_at")["cost_usd"]


def _checked(
    change: WhatIf, before: AgentCalls | None, after: AgentCalls, predicted: float | None
) -> SettingCheck:
    earlier, later = (breach_counts([change], each)[0] if each else 0 for each in (before, after))
    calls = before.own_calls if before else 0
    expected = earlier * after.own_calls / max(calls, 1)
    verdict: Literal["took_effect", "partly", "no_effect", "cannot_tell"]
    if (
        change.lever.effect == "tasks"
        and after.scan("file_accesses").select("path").drop_nulls().head(1).collect().is_empty()
    ):
        why = "The folder holds no paths of files, as with --no-content."
        return SettingCheck(after.name, change.text, predicted, "cannot_tell", why)
    if later and later >= _MANY * expected:
        verdict = "no_effect"
    elif expected < _FEWEST_EXPECTED:
        verdict = "cannot_tell"
    else:
        verdict = "took_effect" if later <= _FEW * expected else "partly"
    evidence = (
        f"Before, in {calls:,} calls, {earlier:,} {COUNTED[change.lever.effect]}. "
        f"After, in {after.own_calls:,} calls, it was {later:,}."
    )
    return SettingCheck(after.name, change.text, predicted, verdict, evidence)
