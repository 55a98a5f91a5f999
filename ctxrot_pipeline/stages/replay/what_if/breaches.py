"""The recorded calls that a setting would not have allowed. They show whether it is in effect."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.llm.caching import LONG_LIFETIME
from ctxrot_pipeline.policies.levers import Compaction, WhatIf
from ctxrot_pipeline.stages.analyse.findings.model import grouped
from ctxrot_pipeline.stages.replay.what_if import effects
from ctxrot_pipeline.stages.replay.what_if.batches import Batch, per_step
from ctxrot_pipeline.stages.replay.what_if.calls import AgentCalls

# What each effect counts, to follow a number.
COUNTED = {
    "threshold": "calls read more than it allows",
    "cap": "results were over the cap",
    "lifetime": "calls wrote to a cache of the other lifetime",
    "standing": "threads began with more",
    "pause": "pauses that long left a large context",
    "tasks": "new tasks began in an old context",
    "caching": "calls were long enough to cache, and weren't",
    "demos": "prompts had more demos",
}
# Agents estimate their sizes, so they overshoot a little.
_TOLERANCE = 1.1
_LARGE_CONTEXT = 60_000


@dataclass(frozen=True)
class Breach:
    session_key: str
    step: int
    evidence: str
    call: int | None


def breach_counts(changes: Sequence[WhatIf], recorded: AgentCalls) -> list[int]:
    def counts(batch: Batch) -> pl.DataFrame:
        calls, compaction = batch.calls.filter(~pl.col("copied")), recorded.agent.compaction
        return pl.concat(
            (
                _over_the_cap(change, batch)
                if change.lever.effect == "cap"
                else calls.select("session_key", breaks=_breaks(change, batch, compaction)).filter(
                    "breaks"
                )
            )
            .group_by("session_key")
            .agg(change=pl.lit(number), count=pl.len())
            for number, change in enumerate(changes)
        )

    if not changes:
        return []
    rows = recorded.by_session(("breaches", [change.text for change in changes]), counts)
    return [int(rows.filter(change=number)["count"].sum()) for number in range(len(changes))]


def plainest_breach(change: WhatIf, recorded: AgentCalls) -> tuple[Breach, int]:
    """The largest breach, and how many sessions have one. The change must have a breach."""

    def heaviest(batch: Batch) -> pl.DataFrame:
        found, evidence = _breaches(change, batch, recorded.agent.compaction)
        return (
            found.sort("weight", descending=True, maintain_order=True)
            .unique("session_key", keep="first")
            .select("session_key", "step", evidence.alias("evidence"), "call", "weight")
        )

    rows = recorded.by_session(("heaviest", change.text), heaviest)
    first = rows.sort("weight", "session_key", descending=[True, False])
    return Breach(*first.drop("weight").row(0)), rows.height


def _breaches(change: WhatIf, batch: Batch, compaction: Compaction) -> tuple[pl.DataFrame, pl.Expr]:
    """The breaches with their `step`, `call` and `weight`, and an expression to word them."""
    effect = change.lever.effect
    if effect == "cap":
        results = _over_the_cap(change, batch).with_columns(
            step=pl.coalesce("from_step", "entered_step"), call="from_call", weight="size"
        )
        return results, pl.format(
            "It got a result of {} characters.", grouped(pl.col("characters"))
        )
    context = pl.col("base" if effect == "standing" else "context_tokens")
    pause = pl.when(~pl.col("is_warm")).then(
        pl.format(", after a pause of {} minutes", grouped(pl.col("idle") // 60))
    )
    calls = (
        batch.calls.filter(~pl.col("copied"))
        .filter(_breaks(change, batch, compaction))
        .with_columns(
            call=pl.lit(None, pl.Int64),
            weight="cache_write_tokens" if effect == "lifetime" else context,
        )
    )
    return calls, pl.format("It read {} tokens{}.", grouped(context), pause.fill_null(""))


def _over_the_cap(change: WhatIf, batch: Batch) -> pl.DataFrame:
    is_over = pl.col("length") > _TOLERANCE * pl.col("cap")
    return effects.capped_results(change, batch).filter(is_over, "is_own")


def _breaks(change: WhatIf, batch: Batch, compaction: Compaction) -> pl.Expr:
    """Whether a call is one that the setting would not have allowed."""
    context, writes, size = pl.col("context_tokens"), pl.col("cache_write_tokens"), change.size
    match change.lever.effect:
        case "lifetime":
            is_long = 2 * pl.col("cache_write_1h_tokens").fill_null(0) > writes
            breaks = (writes > 0) & (is_long != (size >= LONG_LIFETIME))
        case "standing":
            breaks = pl.col("opens_thread") & (pl.col("base") > _TOLERANCE * size)
        case "pause":
            breaks = effects.is_a_break(change) & (context > _LARGE_CONTEXT)
        case "tasks":
            breaks = pl.col("begins_task") & ~pl.col("after_compaction")
        case "caching":
            breaks = (
                effects.never_cached()
                & effects.is_chosen(change)
                & (context >= pl.col("least_tokens"))
            )
        case "demos":
            surplus = per_step(batch.steps, effects.surplus_demos(change, batch)["entered"])
            breaks = pl.lit(surplus).gather("row") > 0
        case _:
            breaks = context > _TOLERANCE * effects.threshold(change, compaction)
    return breaks & effects.THREADS[change.lever.threads]
