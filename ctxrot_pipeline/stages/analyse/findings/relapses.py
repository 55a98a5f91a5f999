"""One failure that keeps coming back after the agent has called it fixed."""

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, Row
from ctxrot_pipeline.stages.analyse.findings.model import Found, Kind, Ledger, commonest
from ctxrot_pipeline.stages.analyse.findings.sentences import at_steps, times, with_evidence
from ctxrot_pipeline.traces.model import MAIN_THREAD


def relapses(ledger: Ledger) -> Found:
    """A failure counts however late it returns, and whether the agent or the user met it."""
    same = ("session_key", "failure_hash")
    met = ledger.tool_calls.filter(
        pl.col("obstacle").is_null(), "failure_is_specific", thread=MAIN_THREAD
    ).select(*same, "step", "tool_name")
    pasted = ledger.turns.select(*same, "step", "position")
    sightings = pl.concat([pasted, met], how="diagonal").drop_nulls(["failure_hash", "step"])
    claims = ledger.steps.filter("says_done", thread=MAIN_THREAD).select(
        *STEP_KEY, claim_step="step"
    )
    is_back = (pl.col("claim_step") >= pl.col("step").shift()).over(same).fill_null(False)
    findings = (
        sightings.sort("step", maintain_order=True)
        .join_asof(
            claims.sort("step"),
            on="step",
            by="session_key",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .with_columns(is_back=is_back, finding=pl.int_range(pl.len()))
        .group_by(same)
        .agg(
            pl.col("finding").first(),
            first_step=pl.col("step").min(),
            last_step=pl.col("step").filter("is_back").max(),
            occurrences=pl.col("is_back").sum(),
            returns=pl.col("step").filter("is_back"),
            claims=pl.col("claim_step").filter("is_back"),
            evidence_turns=pl.col("position").drop_nulls(),
            tool_name=commonest("tool_name"),
        )
        .filter(pl.col("occurrences") >= ledger.thresholds.relapses)
        .with_columns(
            signature="failure_hash",
            evidence_steps=pl.concat_list("first_step", "claims", "returns"),
        )
    )
    return Found(with_evidence(findings, _sentence))


def _sentence(finding: Row) -> str:
    return (
        f"The failure of step {finding['first_step']} came back {times(finding['occurrences'])}, "
        f"{at_steps(finding['returns'])}, though the agent had said that it was done "
        f"{at_steps(finding['claims'])}."
    )


RELAPSE = Kind(
    "relapse",
    "Relapses",
    "Find the cause of a failure that returns",
    "one failure that kept coming back after the agent had said that it was done",
    "When a failure returns, have the agent find out what brings it back before it clears it "
    "again, and add a check that fails while the cause is there.",
    relapses,
    is_trouble=True,
    is_scattered=True,
    applies=lambda ledger: ledger.steps["says_done"].sum() > 1,
)
