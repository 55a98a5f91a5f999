"""Adding the advice to a run's summary."""

from dataclasses import replace

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.policies.files import policy_choices
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.stages.advice.choosing import chosen_advice
from ctxrot_pipeline.stages.advice.policies import PolicyAdviser
from ctxrot_pipeline.stages.advice.policy_results import replay_summary, replay_sums
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Summary


def with_advice(summary: Summary, tables: Overview, ledger: Cached, config: RunConfig) -> Summary:
    """Needs the ledger, since the tables may have been written without their paths."""
    choices = {choice.label: choice for choice in policy_choices(config)}
    replay = policies = None
    if choices or config.replay.what_if:
        sums = tables.gathered(replay_sums)
        replay = replay_summary(sums, tables)
        policies = PolicyAdviser(sums, choices, tables, config.thresholds)
    advice, together = chosen_advice(tables, ledger, policies, config)
    return replace(summary, replay=replay, advice=advice, advice_together=together)
