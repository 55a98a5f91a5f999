"""Loops and polling: the same actions with the same results, in cycles."""

from functools import partial

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY
from ctxrot_pipeline.policies.cycles import Cycle, cycles_in
from ctxrot_pipeline.stages.analyse.findings.model import (
    Found,
    Kind,
    Ledger,
    commonest,
    exchanges,
    spans,
)
from ctxrot_pipeline.stages.analyse.findings.neighbours import before

_FEWEST_POLLS_OF_A_WORKER = 10


def cycle_steps(ledger: Ledger) -> pl.DataFrame:
    """The steps of every cycle, with `finding`, `period`, `kind` and `redundant`."""
    # Doing again what worked, because the user asks for it, is no loop.
    had_failed = before(pl.col("tool_failed").forward_fill().over(THREAD_KEY)).fill_null(False)
    is_asked = pl.col("hears_user") & ~had_failed
    known = ledger.steps.drop_nulls("action_hash").with_columns(
        # Replies between actions don't end a loop of actions, but an action ends one of replies.
        lane=pl.when("acts")
        .then(-1 - is_asked.cum_sum().cast(pl.Int64))
        .otherwise(pl.col("acts").cum_sum())
    )
    items = known.sort(*THREAD_KEY, "lane", "step").with_columns(
        index=pl.int_range(pl.len()),
        item=pl.when(pl.col("outcome").is_not_null()).then(
            pl.struct(*THREAD_KEY, "lane", "action_hash", "outcome").hash()
        ),
    )
    thresholds = ledger.thresholds
    found = cycles_in(items["item"].to_list(), thresholds.longest_cycle, thresholds.loop_repeats)
    cycles = pl.DataFrame(found, dict.fromkeys(Cycle._fields, pl.Int64), orient="row")
    is_waiting = pl.col("waits").any().over("start") & ~pl.col("writes").any().over("start")
    return (
        cycles.with_columns(index=pl.int_ranges("start", pl.col("end") + 1))
        .explode("index")
        .join(items, on="index", maintain_order="left")
        .with_columns(
            finding=pl.col("step").min().over("start"),
            redundant=pl.col("index") >= pl.col("start") + pl.col("period"),
            kind=pl.when(is_waiting).then(pl.lit(POLLING.name)).otherwise(pl.lit(LOOP.name)),
        )
        .with_columns(pl.col("redundant") & pl.struct("index", "redundant").is_first_distinct())
    )


def process_polls(steps: pl.DataFrame, cycles: pl.DataFrame) -> pl.DataFrame:
    """The other calls that only asked a command or a worker for news: a finding for each thread.

    Each would have been spared had the first waited, even if it brought something new.
    """
    only_waits = pl.col("waits") & (pl.col("calls") == 1) & ~pl.col("copied")
    same_wait = (*THREAD_KEY, "action_hash")
    polls_worker = (
        only_waits
        & pl.col("action_hash").is_not_null()
        & (only_waits.sum().over(same_wait) >= _FEWEST_POLLS_OF_A_WORKER)
        & (only_waits.cum_sum().over(same_wait) > 1)
    )
    return (
        steps.filter(pl.col("polls_process") | polls_worker, ~pl.col("copied"))
        .join(cycles.filter("redundant"), on=STEP_KEY, how="anti", maintain_order="left")
        # Below 0, since a cycle's finding is named after its first step, which may be one of these.
        .with_columns(finding=-pl.col("step").min().over(THREAD_KEY), kind=pl.lit(POLLING.name))
    )


def _polling(ledger: Ledger) -> Found:
    of_cycles = _of_cycles("polling", "while nothing changed", ledger)
    evidence = pl.format(
        "{} of the calls in these steps only asked a running command or a worker for news.",
        "occurrences",
    )
    polls = spans(process_polls(ledger.steps, ledger.cycles), tool_name=commonest("tool_name"))
    findings = [of_cycles.findings, polls.with_columns(evidence=evidence)]
    return Found(pl.concat(findings, how="diagonal_relaxed"), of_cycles.claims)


def _of_cycles(kind: str, ending: str, ledger: Ledger) -> Found:
    period, times = pl.col("period"), pl.col("occurrences")
    subject = (
        pl.when(period > 1)
        .then(pl.format("A cycle of {} steps", period))
        .when("acts")
        .then(pl.lit("The same action"))
        .otherwise(pl.lit("The same reply"))
    )
    own = ledger.cycles.filter(kind=kind)
    findings = spans(
        own,
        period=period.first(),
        acts=pl.col("acts").first(),
        tool_name=commonest("tool_name"),
        signature=pl.col("action_hash").min(),
    ).with_columns(times // period)
    evidence = pl.format(f"{{}} came {{}} times {ending}.", subject, times)
    claims = exchanges(ledger, own.filter("redundant"))
    return Found(findings.with_columns(evidence=evidence), claims)


LOOP = Kind(
    "loop",
    "Loops",
    "Stop loops",
    "the same actions with the same results, again and again",
    "Guard the agent loop: when {tool} gives the same result for the same call again and again, "
    "tell the model so, and end the run if it goes on. For tool calls, the live policy loop-guard "
    "does that.",
    partial(_of_cycles, "loop", "with the same result"),
    certain=True,
    applies=lambda ledger: ledger.cycles.height,
)
POLLING = Kind(
    "polling",
    "Polling",
    "Stop polling",
    "model calls spent on waiting for a command or a state",
    "Let {tool} block until the state changes or a time-out passes, so that waiting takes no "
    "model calls.",
    _polling,
    certain=True,
    applies=lambda ledger: (ledger.steps["waits"] | ledger.steps["polls_process"]).any(),
)
