"""Adding the advice to a run's summary."""

from dataclasses import replace

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.stages.advice.choosing import chosen_advice
from ctxrot_pipeline.stages.advice.policies import replay_summary
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Summary


def with_advice(summary: Summary, tables: Overview, ledger: Cached, config: RunConfig) -> Summary:
    """Needs the ledger, since the tables may have been written without their paths."""
    replay = replay_summary(tables, config)
    advice, together = chosen_advice(tables, ledger, replay, config)
    return replace(summary, replay=replay, advice=advice, advice_together=together)
