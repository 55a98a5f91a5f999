"""The few changes that are worth most, and what they save together."""

from dataclasses import replace

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.policies.levers import WhatIf, agent_named, agents, what_if
from ctxrot_pipeline.stages.advice.findings import TROUBLE, FindingsAdvice
from ctxrot_pipeline.stages.advice.fitting import unused_pieces
from ctxrot_pipeline.stages.advice.levers import Option, lever_options, replayed
from ctxrot_pipeline.stages.advice.policies import PolicyAdviser
from ctxrot_pipeline.stages.advice.savings import SAVED, Spending
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Adoption, Advice, Saving
from ctxrot_pipeline.stages.replay.what_if.calls import AgentCalls

_LISTED = 5


def chosen_advice(
    tables: Overview,
    largest: list[AgentCalls],
    policies: PolicyAdviser | None,
    adoptions: list[Adoption],
    config: RunConfig,
) -> tuple[list[Advice], Saving | None]:
    """Without `policies`, the replay is off, and the advice comes from findings alone."""
    spending, least = Spending(tables.sessions), config.thresholds.policy_saving_share
    items = FindingsAdvice(tables, spending, config).items()
    options = [Option(policies.with_guard(each, spending) if policies else each) for each in items]
    if policies:
        for recorded in largest:
            done = _adopted_meanwhile(recorded, adoptions)
            options += _of_agent(recorded, done, spending, policies, least)
    ranked = sorted(
        (each for each in options if each.advice.share >= least and each.advice.share), key=_rank
    )
    # Trouble costs the user's time too, so its largest item is listed whatever the others save.
    trouble = [each for each in ranked if each.advice.setting == TROUBLE][:1]
    others = [each for each in ranked if each not in trouble]
    listed = sorted([*trouble, *others[: _LISTED - len(trouble)]], key=_rank)
    saved = [
        policies.saved_by(each.advice.setting, each.advice.agent)[1]
        for each in listed
        if policies and each.advice.basis == "policy"
    ]
    for recorded in largest:
        own = (each.change for each in listed if each.advice.agent == recorded.name)
        if changes := list(filter(None, own)):
            saved += replayed(recorded, [changes])
    together = spending.saving(pl.concat(each.select(SAVED) for each in saved)) if saved else None
    advice = (_with_unused(each.advice, tables, config) for each in listed)
    return sorted(advice, key=_names_nothing_to_remove), together


def _adopted_meanwhile(recorded: AgentCalls, adoptions: list[Adoption]) -> set[str]:
    """The levers that were pulled after some of these sessions, which would advise them again."""
    settings = (each for own in adoptions if own.agent == recorded.name for each in own.settings)
    changes = (
        what_if(each.setting, recorded.agent)
        for each in settings
        if (recorded.sessions["started_at"] < each.since).any()
    )
    return {change.lever.title for change in changes if change}


def _with_unused(advice: Advice, tables: Overview, config: RunConfig) -> Advice:
    if _trims_standing(advice):
        if not config.shows_text:
            return replace(
                advice, risk=f"{advice.risk} A report with content names what is unused."
            )
        unused = unused_pieces(tables, advice.agent)
        unnamed = "" if unused else " They name nothing in it that went unused."
        return replace(advice, unused=unused, risk=advice.risk + unnamed)
    return advice


def _names_nothing_to_remove(advice: Advice) -> bool:
    """Such a bound gives the user less to go on than any other item, however large it is."""
    return _trims_standing(advice) and not advice.unused


def _trims_standing(advice: Advice) -> bool:
    levers = agent_named(advice.agent).levers
    return any(each.setting == advice.setting and each.effect == "standing" for each in levers)


def _of_agent(
    recorded: AgentCalls, done: set[str], spending: Spending, policies: PolicyAdviser, least: float
) -> list[Option]:
    """The agent's levers, a policy or, for different predictors, both.

    Each lever must add to the rest.
    """
    kept: list[Option] = []
    changes: list[WhatIf] = []
    joint = 0.0
    for option in sorted(lever_options(recorded, spending, done), key=_rank):
        if option.advice.at_most:
            kept.append(option)
        elif option.change and option.advice.share >= least:
            share = (
                spending.saving(*replayed(recorded, [[*changes, option.change]])).share
                if changes
                else option.advice.share
            )
            if share - joint >= least / 2:
                kept, changes, joint = [*kept, option], [*changes, option.change], share
    # A ready-made agent manages its own context, and can't load a policy.
    policy = None if recorded.name in agents() else policies.advice(recorded.name, spending)
    if policy is None:
        return kept
    # A policy was replayed with the cache and the demos as they were, so for one predictor the two
    # don't add up.
    apart = [each for each in kept if _are_apart(each.advice, policy)]
    if policy.share <= joint - sum(each.advice.share for each in apart):
        return kept
    bounds = [
        Option(replace(each.advice, at_most=True))
        for each in kept
        if each not in apart and each.advice.predictors
    ]
    return [Option(policy), *apart, *bounds]


def _are_apart(one: Advice, other: Advice) -> bool:
    """Whether they change different predictors."""
    both = one.predictors and other.predictors
    return bool(both) and set(one.predictors).isdisjoint(other.predictors)


def _rank(option: Option) -> tuple[float, float]:
    return -(option.advice.saved_usd or 0), -option.advice.share
