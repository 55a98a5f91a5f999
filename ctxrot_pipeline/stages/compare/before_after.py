"""Whether a change worked: one run's sessions before a date against those after it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import collected, known_sum
from ctxrot_pipeline.policies.levers import WhatIf, require_known, what_if
from ctxrot_pipeline.stages.advice.savings import days_spanned
from ctxrot_pipeline.stages.compare.comparison import ANY_SIZE, compare
from ctxrot_pipeline.stages.compare.history import EarlierRun
from ctxrot_pipeline.stages.compare.measures import AROUND_A_DATE
from ctxrot_pipeline.stages.fleet.overview import Scan
from ctxrot_pipeline.stages.fleet.summary import Change
from ctxrot_pipeline.stages.replay.what_if.breaches import COUNTED, breach_counts
from ctxrot_pipeline.stages.replay.what_if.calls import AgentCalls, by_agent

# We count the calls that a setting should have prevented. If fewer than this were to be expected,
# their absence shows nothing.
_FEWEST_EXPECTED = 3
# If nine in ten are gone, it took effect: some sessions run on with the old setting. If half
# remain, it did not.
_FEW, _MANY = 0.1, 0.5
SettingVerdict = Literal["took_effect", "partly", "no_effect", "cannot_tell"]


@dataclass(frozen=True)
class Side:
    sessions: int
    days: int | None
    cost_usd: float | None


@dataclass(frozen=True)
class SettingCheck:
    agent: str | None
    setting: str
    # The share of the spend that the last report before the date said it would save.
    predicted_share: float | None
    verdict: SettingVerdict
    evidence: str


@dataclass(frozen=True)
class BeforeAfter:
    at: datetime
    before: Side
    after: Side
    undated_sessions: int
    changes: list[Change]
    predicted_at: datetime | None
    # The share of the spend that all of that report's replayed advice was to save.
    predicted_share: float | None
    settings: list[SettingCheck]


def before_and_after(
    scan: Scan, at: datetime, report: EarlierRun | None, config: RunConfig
) -> BeforeAfter:
    """`scan` gives one run's tables by their names. The `report` is the last before the date."""
    sessions = collected(scan("sessions"))
    before, after = (
        sessions.filter((pl.col("started_at") >= at) == late) for late in (False, True)
    )
    if before.is_empty() or after.is_empty():
        side = "before" if before.is_empty() else "on or after"
        raise UsageError(f"No session started {side} {at:%Y-%m-%d %H:%M} UTC.")
    advised = {
        (each.agent, f"{each.setting}={each.value}"): each.share
        for each in (report.advice if report else ())
        if each.basis == "what_if"
    }
    require_known(config.replay.what_if, sessions["agent"].unique().to_list())
    if (advised or config.replay.what_if) and "summarises" not in scan("steps").collect_schema():
        raise UsageError("An earlier release wrote that folder; run again to check settings in it.")
    earlier = {each.name: each for each in by_agent(before, [scan], config)}
    checks = [
        _checked(change, earlier.get(later.name), later, advised.get((later.name, text)))
        for later in by_agent(after, [scan], config)
        for text in dict.fromkeys(
            [*(text for agent, text in advised if agent == later.name), *config.replay.what_if]
        )
        if (change := what_if(text, later.agent)) and change.lever.effect != "model"
    ]
    return BeforeAfter(
        at,
        _side(before),
        _side(after),
        sessions["started_at"].null_count(),
        compare(before, after, ANY_SIZE, AROUND_A_DATE).changes,
        report.created_at if report else None,
        report.advice_together.share if report and report.advice_together else None,
        checks,
    )


def halfway(scan: Scan) -> datetime:
    """The start of the session that begins the later half."""
    starts = collected(scan("sessions").select("started_at")).to_series().drop_nulls().unique()
    if len(starts) < 2:
        raise UsageError("There is nothing to compare: no two sessions started at different times.")
    moment: datetime = starts.sort()[len(starts) // 2]
    return moment


def _side(sessions: pl.DataFrame) -> Side:
    cost = sessions.select(known_sum(pl.col("cost_usd"))).item()
    return Side(sessions.height, days_spanned(sessions), cost)


def _checked(
    change: WhatIf, before: AgentCalls | None, after: AgentCalls, predicted: float | None
) -> SettingCheck:
    earlier, later = (breach_counts([change], each)[0] if each else 0 for each in (before, after))
    calls = before.own_calls if before else 0
    expected = earlier * after.own_calls / max(calls, 1)
    verdict: SettingVerdict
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
