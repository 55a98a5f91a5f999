"""A Claude Code session, read from its transcript alone."""

from dataclasses import dataclass
from pathlib import Path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.llm.tokens import size_by_characters
from ctxrot_pipeline.runtime.cache.folders import small_memo
from ctxrot_pipeline.stages.analyse.running.costs import Prices, call_costs
from ctxrot_pipeline.stages.analyse.running.state import State, state_of
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import WholeFile
from ctxrot_pipeline.traces.model import Step, reply_text


@dataclass(frozen=True)
class Running:
    state: State
    # None if no call has a price.
    cost_usd: float | None
    unpriced_calls: int
    # Whether a reply's logged output count is only a placeholder, so that the true cost is higher.
    is_floor: bool


def running_session(transcript: Path, config: RunConfig, window: int | None) -> Running | None:
    """None until the transcript has a call."""
    read = list(PartReader(config).sessions(WholeFile(transcript)))
    pieces = [each for each in read if each.key == read[-1].key]
    with small_memo(transcript, config) as memo:
        prices = Prices(config, memo)
        if not pieces or not (state := state_of(pieces[-1], prices, window)):
            return None
        sub_agents = sorted((transcript.with_suffix("") / "subagents").rglob("agent-*.jsonl"))
        costs = call_costs(pieces, sub_agents, prices)
    priced = [cost for cost in costs if cost is not None]
    is_floor = any(_has_placeholder(step, config) for each in pieces for step in each.steps)
    return Running(state, sum(priced) if priced else None, len(costs) - len(priced), is_floor)


def _has_placeholder(step: Step, config: RunConfig) -> bool:
    logged, factor = step.usage.output_tokens, config.thresholds.placeholder_factor
    return logged is not None and size_by_characters(reply_text(step)) > factor * logged
