"""Episodes within the agent's own work: no progress, reversals, and forgetting."""

import polars as pl

from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.core.tables import CALL_KEY, STEP_KEY, THREAD_KEY, Row, joined
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    commonest,
    exchanges,
    of_sessions,
    results_of,
    spans,
)
from ctxrot_pipeline.stages.analyse.findings.sentences import at_steps, with_evidence
from ctxrot_pipeline.traces.model import MAIN_THREAD

# A failure that comes back after more steps than this is a new one.
_LONGEST_GAP = 30
_STEPS_OF_A_REVERSAL = 2
_UNDONE = ("session_key", "undoes_step")


def no_progress(ledger: Ledger) -> Found:
    failed = pl.col("failed").fill_null(False)
    same = (*THREAD_KEY, "failure_hash")
    causes = ledger.steps.select(*STEP_KEY, causes=pl.col("names_cause").cum_sum())
    # The very command that had failed has passed.
    passes = (~failed & failed.shift().over(*THREAD_KEY, "action_hash")).fill_null(False)
    is_apart = (pl.col("step").diff() > _LONGEST_GAP) | (pl.col("passes").diff() > 0)
    # If something else failed in between, the edits may have been meant for that.
    survives = (pl.col("failure_hash") == pl.col("failure_hash").shift()) & (
        pl.col("edits").diff() > 0
    )
    failures = (
        of_sessions(ledger.tool_calls, ledger.tool_calls.drop_nulls("failure_hash"))
        .drop_nulls("step")
        .with_columns(passes=passes, edits=(pl.col("effect") == Effect.WRITE.value) & ~failed)
        .with_columns(pl.col("passes", "edits").cum_sum().over(THREAD_KEY).cast(pl.Int64))
        # No edit can mend what the agent's surroundings do.
        .filter(pl.col("failure_hash").is_not_null(), pl.col("obstacle").is_null())
        .join(causes, on=STEP_KEY, maintain_order="left")
        .with_columns(
            run=is_apart.fill_null(True).cum_sum().over(same),
            index=pl.int_range(pl.len()),
            survives=survives.over(THREAD_KEY),
        )
        .with_columns(finding=pl.col("index").min().over(*same, "run"))
    )
    findings = (
        spans(
            failures,
            survived=pl.col("survives").slice(1).sum().cast(pl.Int64),
            causes=pl.col("causes").max() - pl.col("causes").min(),
            tool_name=commonest("tool_name"),
            signature=pl.col("failure_hash").first(),
            call=pl.col("call").first(),
            evidence_steps=pl.col("step").filter(
                pl.col("survives") | (pl.col("index") == pl.col("finding"))
            ),
        )
        .filter(pl.col("survived") >= ledger.thresholds.survived_edits)
        .with_columns(occurrences="survived")
    )
    causes_named = pl.when(pl.col("causes") > 1).then(
        pl.format(", with {} causes announced", "causes")
    )
    evidence = pl.format(
        "The same test or error failed again after each of {} rounds of edits{}.",
        "survived",
        causes_named.fill_null(""),
    )
    repeats = failures.join(findings, on=FINDING_KEY, how="semi").filter(
        pl.col("index") > pl.col("finding")
    )
    return Found(findings.with_columns(evidence=evidence), results_of(ledger, repeats))


def reversals(ledger: Ledger) -> Found:
    """Taking one change back often needs several edits in a row, which are one finding."""
    paths = ledger.file_accesses.group_by(CALL_KEY).agg(pl.col("path").first())
    is_apart = (pl.col("step").diff() > _STEPS_OF_A_REVERSAL).over(THREAD_KEY).fill_null(True)
    undoing = (
        joined(ledger.tool_calls.drop_nulls("undoes_step"), paths, CALL_KEY)
        .join(ledger.steps.select("session_key", undoes_step="step"), on=_UNDONE, how="semi")
        .sort(*THREAD_KEY, "step", "call")
        .with_columns(finding=is_apart.cum_sum().cast(pl.Int64))
    )
    findings = undoing.group_by(FINDING_KEY).agg(
        pl.col("tool_name", "path").first(),
        first_step=pl.col("undoes_step").min(),
        last_step=pl.col("step").max(),
        occurrences=pl.len(),
        made=pl.col("undoes_step").unique(),
        undone=pl.col("step").unique(),
        with_git=(pl.col("program") == "git").any(),
    )
    findings = findings.with_columns(evidence_steps=pl.concat_list("made", "undone"))
    edits = findings.select(*FINDING_KEY, step="evidence_steps").explode("step").unique()
    claims = exchanges(ledger, edits).filter(role="assistant")
    return Found(with_evidence(findings, _reversal_sentence), claims)


def _reversal_sentence(reversal: Row) -> str:
    how = " with git" if reversal["with_git"] else ""
    return (
        f"What the agent changed {at_steps(reversal['made'])}, "
        f"it took back{how} {at_steps(reversal['undone'])}."
    )


def forgetting(ledger: Ledger) -> Found:
    limits, is_write = ledger.thresholds, pl.col("effect") == Effect.WRITE.value
    compactions = ledger.steps.filter("after_compaction")
    # One short turn may only say "go on". A second, a long one or a command is a new request.
    asked = (
        of_sessions(ledger.messages, compactions)
        .filter(pl.col("is_turn") | (pl.col("part") == "user"), thread=MAIN_THREAD)
        .group_by("session_key", step="entered_step")
        .agg(asks=pl.col("is_turn").sum() + pl.col("folded_hash").count())
    )
    steps = (
        joined(of_sessions(ledger.steps, compactions), asked, STEP_KEY)
        .select(
            *STEP_KEY,
            "thread",
            requests=pl.col("asks").fill_null(0).cum_sum().cast(pl.Int64),
            finding=pl.when("after_compaction")
            .then("step")
            .forward_fill()
            .over(THREAD_KEY)
            .fill_null(0),
        )
        .with_columns(since=pl.int_range(pl.len()).over(*THREAD_KEY, "finding"))
    )
    file = ("session_key", "path")
    # A file must be read again to be edited, and may be after it was.
    files = (
        of_sessions(ledger.file_accesses, compactions)
        .with_columns(
            version=is_write.cum_sum().over(file),
            is_edited_later=is_write.cum_sum(reverse=True).over(file) > 0,
        )
        .filter(effect=Effect.READ.value)
        .unique(CALL_KEY, keep="first", maintain_order=True)
        .select(*CALL_KEY, "path", "version", "first_line", "is_edited_later")
    )
    subject = (
        pl.when(pl.col("path").is_not_null())
        .then(pl.struct("path", "version", "first_line").hash())
        .otherwise(pl.struct("action_hash", "result_hash").hash())
    )

    def last_time(column: str) -> pl.Expr:
        return pl.col(column).shift().over(*THREAD_KEY, "subject")

    again = (
        joined(of_sessions(ledger.tool_calls, compactions), files, CALL_KEY)
        .with_columns(programs=pl.col("may_write").cum_sum())
        .filter(pl.col("effect").is_in([Effect.READ.value, Effect.SEARCH.value]), ~pl.col("failed"))
        .join(steps.drop("thread"), on=STEP_KEY, maintain_order="left")
        .with_columns(subject=subject)
        .filter(
            pl.col("finding") > last_time("finding"),
            # For a later request, it is right to look again.
            pl.col("requests") - last_time("requests") <= 1,
            # A program or a sub-agent may have changed a file, unless it reads the same.
            (pl.col("result_hash") == last_time("result_hash"))
            | (pl.col("programs") == last_time("programs")),
            pl.col("since") < limits.forgetting_steps,
            ~pl.col("is_edited_later").fill_null(False),
        )
        .filter(pl.len().over(FINDING_KEY) >= limits.forgetting_calls)
    )
    evidence = pl.format(
        "After the compaction at step {}, {} reads and searches fetched the same again.",
        "finding",
        "occurrences",
    )
    findings = spans(
        again, tool_name=commonest("tool_name"), evidence_steps=pl.col("step")
    ).with_columns(evidence=evidence)
    return Found(findings, results_of(ledger, again))


NO_PROGRESS = Kind(
    "no_progress",
    "No progress",
    "Stop guessing at a failure",
    "one failure that outlasted several rounds of edits",
    "When a failure survives two edits, have the agent undo them, reproduce it in the smallest "
    "case, and state its evidence for a cause before it edits again.",
    no_progress,
    is_trouble=True,
    applies=lambda ledger: ledger.tool_calls["failure_hash"].count(),
)
REVERSAL = Kind(
    "reversal",
    "Reversals",
    "Settle the approach before editing",
    "an edit that takes back an earlier one",
    "Have the agent read a function's callers and state its plan before it changes them.",
    reversals,
    is_trouble=True,
    is_scattered=True,
    applies=lambda ledger: ledger.tool_calls["undoes_step"].count(),
)
FORGETTING = Kind(
    "forgetting",
    "Forgetting",
    "Keep findings through compactions",
    "reads and searches that were made again after a compaction",
    "Compact between tasks and not within one, and have the summary keep what was learned from "
    "each file.",
    forgetting,
    is_trouble=True,
    applies=lambda ledger: ledger.steps["after_compaction"].any(),
)
