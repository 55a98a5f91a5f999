"""Replaying every policy on every thread."""

import polars as pl

from ctxrot_pipeline.config import PolicyChoice, RunConfig
from ctxrot_pipeline.core.plugins import blamed
from ctxrot_pipeline.core.tables import THREAD_KEY, Tables, collected, joined
from ctxrot_pipeline.llm.prices import PriceList
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.files import policy_choices
from ctxrot_pipeline.policies.registry import RECORDED, build, settings_for
from ctxrot_pipeline.stages.replay.billing import (
    BILLED,
    billed_calls,
    billed_summaries,
    with_cache_habits,
    with_scaled_read,
)
from ctxrot_pipeline.stages.replay.engine import Engine, Trail
from ctxrot_pipeline.stages.replay.recordings import Recordings, recordings
from ctxrot_pipeline.stages.replay.sums import beside, by_thread, replays_of, stacked

_ByAgent = dict[str | None, Policy]

_BILLED = (*BILLED, "history", "fit", "opening", "reusable")
_OF_A_TARIFF = ("priced_as", "timestamp", "started_at", "service_tier", "region")


def replay_tables(tables: Tables, config: RunConfig) -> tuple[pl.DataFrame, pl.DataFrame]:
    """By session, and by thread."""
    choices, prices = policy_choices(config), PriceList(config)
    recorded = recordings(tables, config)
    agents = tables.sessions["agent"].unique()
    policies = [
        {agent: build(settings_for(choice, agent)) for agent in agents} for choice in choices
    ]
    trails = _walk(recorded, choices, policies)
    lines = recorded.threads.select(*THREAD_KEY, line=pl.int_range(pl.len()))
    lines = joined(lines, tables.sessions.select("session_key", "agent"), "session_key")
    calls = joined(with_cache_habits(recorded.calls, prices), lines, THREAD_KEY)

    def of_calls(trail: pl.DataFrame, history: str, *more: str) -> pl.DataFrame:
        own = calls.select(*_BILLED, *more)[trail["call"]]
        return _with_new_usage(trail.hstack(own), history).with_columns(call=place)

    place = pl.col("trial") * calls.height + pl.col("call")
    changed = billed_calls(of_calls(trails["calls"], "new_history"), prices)
    summaries = of_calls(trails["summaries"], "read", *_OF_A_TARIFF).with_columns(
        priced_as=pl.coalesce("summary_model", "priced_as")
    )
    summed = calls.select(
        "line", "agent", "copied", "context_tokens", "cost_usd", "window", "after_compaction"
    )
    stack = stacked([_with_windows(summed, each) for each in ({}, *policies)], lines.height)
    for some in (
        changed.select("call", "new_context", "new_cost", "compacted", "overflowed"),
        billed_summaries(prices.with_tariffs(summaries), prices),
        _reusing(tables.reuses, recorded, trails["losses"]).select(call=place, reusing=True),
    ):
        stack = beside(stack, some)
    stack = stack.with_columns(pl.col("reusing").fill_null(False), extra_tokens=pl.lit(0, pl.Int64))
    labels = [RECORDED, *(each.label for each in choices)]
    return replays_of(collected(by_thread(labels, stack, recorded.threads)))


def _walk(
    recorded: Recordings, choices: list[PolicyChoice], policies: list[_ByAgent]
) -> dict[str, pl.DataFrame]:
    """The trails, each with the number of its `trial`. The first is the recording's, and empty."""
    engine = Engine(recorded)
    trails = [Trail().frames()]
    for choice, by_agent in zip(choices, policies, strict=True):
        with blamed(f"The policy {choice.label}"):
            trails.append(engine.replay(by_agent))
    return {
        name: pl.concat(
            trail[name].with_columns(trial=pl.lit(number, pl.Int64))
            for number, trail in enumerate(trails)
        )
        for name in trails[0]
    }


def _with_windows(calls: pl.DataFrame, policies: _ByAgent) -> pl.DataFrame:
    windows = {agent: policy.window(None) for agent, policy in policies.items()}
    needs = {agent: policy.needs_window() for agent, policy in policies.items()}
    return calls.with_columns(
        own_window=pl.col("agent").replace_strict(windows, default=None, return_dtype=pl.Int64),
        needs_window=pl.col("agent").replace_strict(needs, default=None, return_dtype=pl.Boolean),
    )


def _reusing(reuses: pl.DataFrame, recorded: Recordings, losses: pl.DataFrame) -> pl.DataFrame:
    """The calls that took a name from a part of a message that was gone by then."""
    calls = recorded.calls.select("session_key", "step", "call", "segment")
    uses = (
        reuses.join(calls, on=("session_key", "step"))
        .sort("call")
        .join_asof(
            recorded.items.select("segment", "call", "item", message_hash="hash"),
            on="call",
            by=("segment", "message_hash"),
            check_sortedness=False,
        )
    )
    is_lost = (
        pl.when(pl.col("kept_end") > 0)
        .then(pl.col("from_ends") > pl.col("kept_end"))
        .otherwise(pl.col("from_start") > pl.col("kept_start"))
    )
    return (
        uses.join(losses, on="item")
        .filter(pl.col("lost_at") <= pl.col("call"), is_lost)
        .select("trial", "call")
        .unique()
    )


def _with_new_usage(calls: pl.DataFrame, history: str) -> pl.DataFrame:
    """Without an `unchanged` part, it is a transcript: a prompt of its own, with no overhead."""

    def in_context(column: str) -> pl.Expr:
        # As a difference from the recorded call, so that no change gives its very count.
        change = pl.col("fit") * (pl.col(column) - pl.col("history"))
        return (pl.col("context_tokens") + change).round().clip(1)

    is_transcript = pl.col("unchanged").is_null()
    return with_scaled_read(calls, in_context("unchanged")).with_columns(
        new_context=pl.when(is_transcript).then(history).otherwise(in_context(history)),
        new_read=pl.when(is_transcript).then(0).otherwise("scaled_read"),
    )
