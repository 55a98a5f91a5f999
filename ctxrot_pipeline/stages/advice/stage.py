"""Adding the advice to a run's summary."""

from dataclasses import replace

from ctxrot_pipeline.policies.files import policy_choices
from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.stages.advice.choosing import chosen_advice
from ctxrot_pipeline.stages.advice.lessons.choosing import lessons_of
from ctxrot_pipeline.stages.advice.policies import PolicyAdviser
from ctxrot_pipeline.stages.advice.policy_results import replay_summary, replay_sums
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Summary


def with_advice(summary: Summary, tables: Overview, fleet: Fleet, memo: Memo) -> Summary:
    """Needs the fleet's ledger, since the tables may have been written without their paths."""
    config = fleet.config
    choices = {choice.label: choice for choice in policy_choices(config)}
    replay = policies = None
    if choices or config.replay.what_if:
        sums = tables.gathered(replay_sums)
        replay = replay_summary(sums, tables)
        policies = PolicyAdviser(sums, choices, tables, config.thresholds)
    advice, together = chosen_advice(tables, fleet.ledger, policies, config, memo)
    memo.save()
    lessons = lessons_of(fleet)
    return replace(summary, replay=replay, advice=advice, advice_together=together, lessons=lessons)
