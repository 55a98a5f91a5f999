"""Episodes with the user: work that was called done and wasn't, and repeated corrections."""

from functools import partial

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, joined
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    exchanges,
    of_sessions,
)
from ctxrot_pipeline.stages.analyse.findings.neighbours import before
from ctxrot_pipeline.traces.model import MAIN_THREAD

# Turns of friction are one episode if at most this many calm turns, and steps, lie between.
_CALM_TURNS, _CALM_STEPS = 2, 80
_CLAIMS_NAMED = 2
_SIGNS = {
    "pushes_back": "pushed back",
    "reports_failure": "reported a failure after an edit",
    "repeats_symptom": "pasted the same output again",
    "stopped": "stopped the agent",
    "conceded": "got an admission",
}


def turns_with_friction(
    steps: pl.DataFrame, messages: pl.DataFrame, calls: pl.DataFrame
) -> pl.DataFrame:
    """One row for each step that read a user's turn. `friction` counts the signs that it has."""
    heard = messages.group_by("session_key", step="entered_step").agg(
        pl.col("is_turn", "interrupts", "pushes_back", "shows_failure", "repeats_symptom").any()
    )
    # The first turn sets the task, whatever its words.
    later = heard.filter("is_turn").filter(pl.col("session_key").is_duplicated())
    steps, calls = (of_sessions(table, later) for table in (steps, calls))
    did = calls.group_by(STEP_KEY).agg(
        edits=((pl.col("effect") == "write") & ~pl.col("failed").fill_null(False)).any(),
        rejected=(pl.col("stopped_by") == "user").any(),
    )

    def last(column: str) -> pl.Expr:
        return before(pl.col(column), ["session_key"]).fill_null(False)

    main = joined(joined(steps.filter(thread=MAIN_THREAD), heard, STEP_KEY), did, STEP_KEY)
    return (
        main.sort(STEP_KEY)
        .with_columns(pl.col("is_turn", "interrupts", "edits", "rejected").fill_null(False))
        .with_columns(
            turn=pl.col("is_turn").cum_sum().over("session_key").cast(pl.Int64),
            stopped=pl.col("interrupts") | last("rejected"),
            after_done=last("says_done"),
            step_before=before(pl.col("step"), ["session_key"]),
        )
        .with_columns(
            conceded=pl.col("concedes").any().over("session_key", "turn"),
            edited=pl.col("edits").any().over("session_key", "turn"),
        )
        .filter("is_turn")
        .with_columns(
            reports_failure=pl.col("shows_failure") & (last("edited") | pl.col("after_done"))
        )
        .filter(pl.col("turn") > 1, ~pl.col("copied"))
        .with_columns(friction=pl.sum_horizontal(*_SIGNS).cast(pl.Int64))
    )


def _episodes(false_done: bool, ledger: Ledger) -> Found:
    def gap(column: str) -> pl.Expr:
        return pl.col(column).diff().over("session_key")

    is_apart = ((gap("turn") > _CALM_TURNS + 1) | (gap("step") > _CALM_STEPS)).fill_null(True)
    objects = pl.any_horizontal("pushes_back", "reports_failure", "repeats_symptom")
    findings = (
        turns_with_friction(ledger.steps, ledger.messages, ledger.tool_calls)
        .filter(pl.col("friction") > 0)
        .with_columns(finding=is_apart.cum_sum().cast(pl.Int64))
        .group_by(FINDING_KEY)
        .agg(
            pl.col(*_SIGNS).sum(),
            first_step=pl.col("step").min(),
            last_step=pl.col("step").max(),
            turns=pl.len(),
            occurrences=pl.col("friction").sum(),
            refuted=pl.col("step_before").filter(pl.col("after_done") & objects),
        )
        .filter(
            pl.col("turns") >= 2,
            pl.col("occurrences") >= ledger.thresholds.episode_friction,
            # Interrupting is often only a change of plan.
            pl.col("occurrences") - pl.col("stopped") >= 2,
            (pl.col("refuted").list.len() > 0) == false_done,
        )
    )
    counts = (
        pl.when(pl.col(name) > 0).then(pl.format(f"{words} ({{}})", name))
        for name, words in _SIGNS.items()
    )
    said_at = pl.col("refuted").list.tail(_CLAIMS_NAMED).cast(pl.List(pl.String))
    opening = pl.format(
        "The agent said that it was done at step {}, and the user objected. ",
        said_at.list.join(" and at step "),
    )
    evidence = pl.format(
        "{}In {} turns, the user {}.",
        opening if false_done else pl.lit(""),
        "turns",
        pl.concat_str(counts, separator=", ", ignore_nulls=True),
    )
    # What came of the last correction may have been the work that was wanted.
    attempts = findings.select(*FINDING_KEY, step=pl.int_ranges("first_step", "last_step")).explode(
        "step"
    )
    return Found(findings.with_columns(evidence=evidence), exchanges(ledger, attempts))


def _has_later_turns(ledger: Ledger) -> bool:
    return ledger.messages["session_key"].filter(ledger.messages["is_turn"]).is_duplicated().any()


FALSE_DONE = Kind(
    "false_done",
    "Not done after all",
    "Check the work as the user will",
    "work that the agent called done, and the user found still wrong",
    "Have the agent reproduce the user's own symptom before it edits, and show that it is gone "
    "before it says so. Put the command for that into its instructions.",
    partial(_episodes, True),
    is_trouble=True,
    applies=_has_later_turns,
)
CORRECTIONS = Kind(
    "corrections",
    "Repeated corrections",
    "Start afresh after two corrections",
    "several turns close together in which the user corrected the agent",
    "After the second correction, start a new session from a prompt that holds what was learned. "
    "Put corrections that keep coming into the agent's instructions.",
    partial(_episodes, False),
    is_trouble=True,
    applies=_has_later_turns,
)
