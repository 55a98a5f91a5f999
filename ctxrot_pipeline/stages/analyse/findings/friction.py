"""Episodes with the user: work that was called done and wasn't, and repeated corrections."""

from functools import partial

import polars as pl

from ctxrot_pipeline.stages.analyse.findings.blocked import BLOCKED
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    exchanges,
)
from ctxrot_pipeline.stages.analyse.findings.sentences import Row, at_steps, times, with_evidence

OBJECTS = pl.col("pushes_back") | pl.col("repeats_symptom")

_STRENGTH = pl.max_horizontal("push_back", pl.col("repeats_symptom").cast(pl.Float64))
# It takes an objection this strong to refute a claim, and two such, or more, to make an episode.
_CLEAR = 0.55
# Objections are one episode if at most this many calm turns, and steps, lie between.
_CALM_TURNS, _CALM_STEPS = 4, 120
_IF_BLOCKED = (
    "The agent had said that it was kept from checking its work. Give it what it lacked, or run "
    "that check for it, before you take a fix as done."
)


def _episodes(false_done: bool, ledger: Ledger) -> Found:
    def gap(column: str) -> pl.Expr:
        return pl.col(column).diff().over("session_key")

    is_apart = ((gap("turn") > _CALM_TURNS + 1) | (gap("step") > _CALM_STEPS)).fill_null(True)
    blocks = (
        ledger.steps.filter("says_blocked")
        .group_by("session_key")
        .agg(blocked_step=pl.col("step").min())
    )
    was_blocked = pl.col("blocked_step") < pl.col("last_step") if false_done else pl.lit(False)
    findings = (
        ledger.turns.drop_nulls("step")
        .with_columns(turn=pl.int_range(pl.len()))
        .filter(OBJECTS)
        .with_columns(finding=is_apart.cum_sum().cast(pl.Int64))
        .group_by(FINDING_KEY)
        .agg(
            first_step=pl.col("step").min(),
            last_step=pl.col("step").max(),
            # Turns that one call read together are one objection.
            occurrences=pl.col("step").n_unique(),
            evidence_turns="position",
            objections=pl.col("step").unique(),
            strength=_STRENGTH.sum(),
            claims=pl.col("claim_step").filter(_STRENGTH >= _CLEAR).drop_nulls().unique(),
            concessions=pl.col("concession_step").drop_nulls().unique(),
            repeats=pl.col("step").filter("repeats_symptom").unique(),
        )
        .filter(
            pl.col("occurrences") >= ledger.thresholds.episode_friction,
            pl.col("strength") >= ledger.thresholds.episode_friction * _CLEAR,
            (pl.col("claims").list.len() > 0) == false_done,
        )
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
    "Start afresh after two corrections",
    "several turns close together in which the user corrected the agent",
    "After the second correction, start a new session from a prompt that holds what was learned. "
    "Put corrections that keep coming into the agent's instructions.",
    partial(_episodes, False),
    is_trouble=True,
    applies=_has_objections,
)
