"""The few changes that are worth most, and what they save together."""

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.policies.levers import WhatIf, agents
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.stages.advice.findings import TROUBLE, FindingsAdvice
from ctxrot_pipeline.stages.advice.levers import Option, lever_options, replayed
from ctxrot_pipeline.stages.advice.policies import AGENTS_AT_MOST, policy_item, saved_by
from ctxrot_pipeline.stages.advice.savings import SAVED, Fleet
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Recommendation, Replay, Saving
from ctxrot_pipeline.stages.replay.what_if.calls import AgentCalls, by_agent, parts_of

_LISTED = 5


def chosen_advice(
    tables: Overview, ledger: Cached, replay: Replay | None, config: RunConfig
) -> tuple[list[Recommendation], Saving | None]:
    fleet, least = Fleet(tables.sessions), config.thresholds.policy_saving_share
    largest = by_agent(tables.sessions, parts_of(ledger), config)[:AGENTS_AT_MOST] if replay else []
    recordings = {each.name: each for each in largest}
    options = list(map(Option, FindingsAdvice(tables, fleet, config).items()))
    for recorded in largest if replay else ():
        options += _of_agent(recorded, tables, fleet, replay, least)
    ranked = sorted(
        (each for each in options if each.advice.share >= least and each.advice.share), key=_rank
    )
    # Trouble costs the user's time too, so its worst has a place whatever the others save.
    trouble = [each for each in ranked if each.advice.setting == TROUBLE][:1]
    others = [each for each in ranked if each not in trouble]
    listed = sorted([*trouble, *others[: _LISTED - len(trouble)]], key=_rank)
    saved = [
        saved_by(str(each.advice.value), each.advice.agent, tables)
        for each in listed
        if each.advice.basis == "policy"
    ]
    for name, recorded in recordings.items():
        if changes := [each.change for each in listed if each.change and each.advice.agent == name]:
            saved += replayed(recorded, [changes])
    together = fleet.saving(pl.concat(each.select(SAVED) for each in saved)) if saved else None
    return [each.advice for each in listed], together


def _of_agent(
    recorded: AgentCalls, tables: Overview, fleet: Fleet, replay: Replay | None, least: float
) -> list[Option]:
    """Levers that still add to the ones before them, or else a policy, whichever saves more."""
    kept: list[Option] = []
    changes: list[WhatIf] = []
    joint = 0.0
    for option in sorted(lever_options(recorded, fleet), key=_rank):
        if option.advice.at_most:
            kept.append(option)
        elif option.change and option.advice.share >= least:
            share = (
                fleet.saving(*replayed(recorded, [[*changes, option.change]])).share
                if changes
                else option.advice.share
            )
            if share - joint >= least / 2:
                kept, changes, joint = [*kept, option], [*changes, option.change], share
    own = [each for each in replay.advice if each.agent == recorded.name] if replay else []
    policy = policy_item(own[0], tables, fleet) if own and recorded.name not in agents() else None
    # A policy was replayed with the cache and the demos as they were, so the two don't add up.
    return [Option(policy)] if policy and policy.share > joint else kept


def _rank(option: Option) -> tuple[float, float]:
    return -(option.advice.saved_usd or 0), -option.advice.share
