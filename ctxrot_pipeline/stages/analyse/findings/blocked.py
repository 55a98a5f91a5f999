"""Work that the agent's surroundings kept it from doing, or from checking."""

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, Row
from ctxrot_pipeline.stages.analyse.findings.model import Found, Kind, Ledger, commonest, results_of
from ctxrot_pipeline.stages.analyse.findings.sentences import at_steps, times, with_evidence
from ctxrot_pipeline.stages.read.signs import obstacles

# An agent that says it was blocked means an obstacle at most this many steps before.
_STEPS_TO_A_REPORT = 40
# For each obstacle, what happened and what to do.
_WORDS = {
    obstacles.SANDBOX: (
        "The sandbox or the network stopped a call",
        "Allow what the work needs in the sandbox's settings, or tell the agent what it can't "
        "reach and what to do in its place.",
    ),
    obstacles.PERMISSION: (
        "A call lacked a permission or a log-in",
        "Grant the permission or log in before the session, or tell the agent to leave that step "
        "to you.",
    ),
    obstacles.HOOK: (
        "A hook refused a call",
        "Put the hook's rule into the agent's instructions, and have its message say what to do "
        "in the call's place.",
    ),
    obstacles.SERVICE: (
        "A call could not reach a service",
        "Start the service before the session, or put its address and the command that starts it "
        "into the agent's instructions.",
    ),
    obstacles.PROGRAM: (
        "A call needed a program that is not installed",
        "Install the program where the agent runs, or name the one to use in its instructions.",
    ),
}


def blocked(ledger: Ledger) -> Found:
    """One finding for each obstacle of a thread. Agents get round most that they meet once."""
    key = (*THREAD_KEY, "cause")
    stopped = (
        ledger.tool_calls.drop_nulls(["obstacle", "step"])
        # A loop is a finding already.
        .join(ledger.steps.filter("redundant"), on=STEP_KEY, how="anti", maintain_order="left")
        .rename({"obstacle": "cause"})
        .with_columns(finding=pl.int_range(pl.len()))
        .with_columns(pl.col("finding").min().over(key))
    )
    reports = (
        ledger.steps.filter("says_blocked")
        .select(*THREAD_KEY, "step")
        .sort("step")
        .join_asof(
            stopped.select(*key, "step").sort("step", "cause"),
            on="step",
            by=THREAD_KEY,
            tolerance=_STEPS_TO_A_REPORT,
            check_sortedness=False,
        )
        .group_by(key)
        .agg(reports="step")
    )
    of_calls = stopped.group_by(key).agg(
        pl.col("finding", "call").first(),
        calls=pl.col("step").unique(),
        tool_name=commonest("tool_name"),
    )
    nothing = pl.lit([], pl.List(pl.Int64))
    calls, said = pl.col("calls").list.len(), pl.col("reports").list.len()
    remedies = {name: remedy for name, (_, remedy) in _WORDS.items()}
    findings = (
        of_calls.join(reports, on=key, how="full", coalesce=True, nulls_equal=True)
        .with_columns(pl.col("calls", "reports").fill_null(nothing))
        .filter((calls >= ledger.thresholds.blocked_steps) | ((said > 0) & (calls + said > 1)))
        .with_columns(evidence_steps=pl.concat_list("calls", "reports"), occurrences=calls + said)
        .with_columns(
            pl.col("finding").fill_null(-1),
            first_step=pl.col("evidence_steps").list.min(),
            last_step=pl.col("evidence_steps").list.max(),
            remedy=pl.col("cause").replace_strict(remedies, default=None, return_dtype=pl.String),
        )
    )
    charged = stopped.join(findings, on=key, how="semi").select(*STEP_KEY, "finding", "call")
    return Found(with_evidence(findings, _sentence), results_of(ledger, charged))


def _sentence(finding: Row) -> str:
    calls, reports, said = finding["calls"], finding["reports"], []
    if calls:
        said.append(f"{_WORDS[finding['cause']][0]} {times(len(calls))}, {at_steps(calls)}.")
    if reports:
        said.append(f"The agent said {at_steps(reports)} that it could not do or check its work.")
    return " ".join(said)


BLOCKED = Kind(
    "blocked",
    "Blocked",
    "Give the agent what it needs to work",
    "a sandbox, a permission, a hook or a missing service or program that kept the agent from "
    "working, or from checking its work",
    "Give the agent what it said that it lacked, or tell it in its instructions how to check its "
    "work without that.",
    blocked,
    is_trouble=True,
    is_scattered=True,
    applies=lambda ledger: (
        ledger.tool_calls["obstacle"].count() or ledger.steps["says_blocked"].any()
    ),
)
