"""Episodes with the user: work that was called done and wasn't, and repeated corrections."""

from functools import partial
from itertools import starmap

import polars as pl

from ctxrot_pipeline.core.tables import Row
from ctxrot_pipeline.stages.analyse.findings.blocked import BLOCKED
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    exchanges,
)
from ctxrot_pipeline.stages.analyse.findings.objections import CLEAR, Objection, episodes_of
from ctxrot_pipeline.stages.analyse.findings.sentences import at_steps, times, with_evidence

OBJECTS = pl.col("pushes_back") | pl.col("repeats_symptom")

_IS_CLEAR = (pl.col("push_back") >= CLEAR) | pl.col("repeats_symptom")
_IF_BLOCKED = (
    "The agent had said that it was kept from checking its work. Give it what it lacked, or run "
    "that check for it, before you take a fix as done."
)


def _episodes(false_done: bool, ledger: Ledger) -> Found:
    blocks = (
        ledger.steps.filter("says_blocked")
        .group_by("session_key")
        .agg(blocked_step=pl.col("step").min())
    )
    was_blocked = pl.col("blocked_step") < pl.col("last_step") if false_done else pl.lit(False)
    findings = (
        _in_episodes(ledger)
        .group_by(FINDING_KEY)
        .agg(
            first_step=pl.col("step").min(),
            last_step=pl.col("step").max(),
            occurrences=pl.col("step").n_unique(),
            evidence_turns="position",
            objections=pl.col("step").unique(),
            claims=pl.col("claim_step").filter(_IS_CLEAR).drop_nulls().unique(),
            concessions=pl.col("concession_step").drop_nulls().unique(),
            repeats=pl.col("step").filter("repeats_symptom").unique(),
        )
        .filter((pl.col("claims").list.len() > 0) == false_done)
        .join(blocks, on="session_key", how="left")
        .with_columns(cause=pl.when(was_blocked).then(pl.lit(BLOCKED.name)))
        .with_columns(
            blocked_step=pl.when(was_blocked).then("blocked_step"),
            remedy=pl.when(was_blocked).then(pl.lit(_IF_BLOCKED)),
        )
        .with_columns(
            evidence_steps=pl.concat_list("objections", "claims", "concessions", "blocked_step")
        )
    )
    # What came of the last correction may have been the work that was wanted.
    attempts = findings.select(*FINDING_KEY, step=pl.int_ranges("first_step", "last_step")).explode(
        "step"
    )
    return Found(with_evidence(findings, _sentence), exchanges(ledger, attempts))


def _in_episodes(ledger: Ledger) -> pl.DataFrame:
    """The objections that lie in an episode, each with that episode as its `finding`."""
    turns = ledger.turns.drop_nulls("step").with_columns(turn=pl.int_range(pl.len()))
    by_session = turns.filter(OBJECTS).partition_by("session_key")
    findings = {
        objection.turn: episode[0].turn
        for own in by_session
        for episode in episodes_of(
            starmap(Objection, own.select(Objection._fields).iter_rows()), ledger.thresholds
        )
        for objection in episode
    }
    finding = pl.col("turn").replace_strict(findings, default=None, return_dtype=pl.Int64)
    return turns.with_columns(finding=finding).drop_nulls("finding")


def _sentence(episode: Row) -> str:
    count, claims, concessions = (episode[n] for n in ("occurrences", "claims", "concessions"))
    corrected = f"corrected the agent {times(count)}, {at_steps(episode['objections'])}"
    said = []
    if claims:
        each_time = "each time " if len(claims) > 1 else ""
        said.append(
            f"The agent said that it was done {at_steps(claims)}, "
            f"and {each_time}the user answered that something was wrong."
        )
    if len(claims) < count:
        said.append(f"In all, the user {corrected}." if claims else f"The user {corrected}.")
    if episode["repeats"]:
        said.append(
            f"The user had to report the same problem again {at_steps(episode['repeats'])}."
        )
    if concessions:
        when = "each time" if len(concessions) == count > 1 else at_steps(concessions)
        said.append(f"The agent admitted a mistake {when}.")
    if episode["blocked_step"]:
        said.append(f"At step {episode['blocked_step']} it had said that it was blocked.")
    return " ".join(said)


def _has_objections(ledger: Ledger) -> bool:
    return not ledger.turns.filter(OBJECTS).is_empty()


FALSE_DONE = Kind(
    "false_done",
    "Not done after all",
    "Check the work as the user will",
    "work that the agent called done, and the user found still wrong",
    "Have the agent reproduce the user's own symptom before it edits, and show that it is gone "
    "before it says so. Put the command for that into its instructions.",
    partial(_episodes, True),
    is_trouble=True,
    applies=_has_objections,
)
CORRECTIONS = Kind(
    "corrections",
    "Repeated corrections",
    "Stop and ask after two corrections",
    "several turns close together in which the user corrected the agent",
    "After the second correction, start a new session from a prompt that holds what was learned. "
    "Put corrections that keep coming into the agent's instructions.",
    partial(_episodes, False),
    is_trouble=True,
    applies=_has_objections,
)
