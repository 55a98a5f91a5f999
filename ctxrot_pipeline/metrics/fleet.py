"""The figures of a whole fleet."""

import polars as pl

from ctxrot_pipeline.problems import Code, Severity
from ctxrot_pipeline.summary import CostSource, LeftOut, ProblemCounts, Totals
from ctxrot_pipeline.tables import known_sum, ledger_totals

_FILE_FAULTS = (Code.UNREADABLE_FILE, Code.DAMAGED_STORE, Code.TRUNCATED)


def fleet_totals(sessions: pl.DataFrame, steps: pl.DataFrame) -> Totals:
    own, context = ~pl.col("copied"), pl.col("context_tokens")
    of_sessions = sessions.select(
        sessions=pl.len(),
        flagged=pl.col("flagged").sum(),
        scored_sessions=pl.col("max_repetition").count(),
    )
    of_steps = steps.select(
        **ledger_totals(),
        calls=own.sum(),
        copied_calls=pl.col("copied").sum(),
        failed_calls=(own & pl.col("failed")).sum(),
        uncounted_calls=(own & ~pl.col("failed") & context.is_null()).sum(),
        estimated_context_tokens=context.filter(own & pl.col("context_estimated")).sum(),
    ).drop("cost_estimated")
    return Totals(**of_sessions.row(0, named=True), **of_steps.row(0, named=True))


def cost_sources(steps: pl.DataFrame) -> dict[str, CostSource]:
    groups = (
        steps.filter(~pl.col("copied"))
        .group_by("cost_source")
        .agg(pl.len(), cost_usd=known_sum(pl.col("cost_usd")))
        .sort("cost_source")
    )
    return {source: CostSource(calls, cost) for source, calls, cost in groups.iter_rows()}


def problem_counts(problems: pl.DataFrame) -> ProblemCounts:
    return ProblemCounts(*(int((problems["severity"] == level.value).sum()) for level in Severity))


def left_out(problems: pl.DataFrame, filtered_sessions: int) -> LeftOut:
    whole_files = problems.filter(pl.col("line").is_null(), pl.col("pointer") == "")

    def files_with(*codes: Code) -> int:
        return whole_files.filter(pl.col("code").is_in([c.value for c in codes]))["file"].n_unique()

    return LeftOut(files_with(Code.SKIPPED_FILE), files_with(*_FILE_FAULTS), filtered_sessions)
