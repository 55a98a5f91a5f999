"""From the cached groups to the run's tables, with all that only the whole fleet decides."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.config import RunConfig, name_matches
from ctxrot_pipeline.core.errors import NothingToReportError
from ctxrot_pipeline.core.problems import (
    DOUBTS_ABOUT_USAGE,
    Code,
    Location,
    Problem,
    Severity,
    nothing_readable,
)
from ctxrot_pipeline.core.tables import (
    DIAGNOSES,
    PROBLEMS,
    collected,
    frame,
    problems_frame,
    problems_in,
    reorder,
)
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.runtime.cache.segments import UNIT, Cached
from ctxrot_pipeline.stages.analyse.metrics.continuity import projects
from ctxrot_pipeline.stages.analyse.metrics.sessions import time_order
from ctxrot_pipeline.stages.compare.windows import windows
from ctxrot_pipeline.stages.fleet.budget import BUDGET_STEP_COLUMNS, with_budget
from ctxrot_pipeline.stages.fleet.filters import filtered
from ctxrot_pipeline.stages.fleet.folder_tags import with_folder_tags
from ctxrot_pipeline.stages.fleet.outcomes import Outcomes, with_outcomes
from ctxrot_pipeline.stages.fleet.outlook import with_outlook
from ctxrot_pipeline.stages.fleet.places import with_repositories
from ctxrot_pipeline.stages.fleet.summary import RecordCounts, Windows
from ctxrot_pipeline.stages.fleet.table_files import TableFiles
from ctxrot_pipeline.stages.read.stage import Read

_OF_THE_LEDGER = (
    *("steps", "tool_calls", "messages", "file_accesses", "reuses"),
    *("tools", "findings", "epochs", "sources", "spend"),
)


@dataclass(frozen=True)
class Tally:
    records: RecordCounts
    filtered_sessions: int
    windows: Windows | None


def require_sessions(records: pl.DataFrame, read: Read, config: RunConfig) -> None:
    if records.is_empty():
        causes = problems_in(_reading_problems(read))
        raise NothingToReportError(nothing_readable(map(path_text, config.inputs), causes))


def assemble(
    read: Read,
    ledger: Cached,
    replays: Cached,
    outcomes: Outcomes,
    config: RunConfig,
    files: TableFiles,
) -> Tally:
    models = pl.concat(
        collected(each.scan("steps").select("session_key", "model", "priced_as").unique())
        for each in ledger.segments
    )
    sessions, unmatched, tally = _chosen(read, ledger, models, outcomes, config)

    def rows(source: Cached, table: str) -> pl.LazyFrame:
        scan = source.scan(table).drop(UNIT)
        if not tally.filtered_sessions:
            return scan
        return scan.filter(pl.col("session_key").is_in(sessions["session_key"].implode()))

    for table in _OF_THE_LEDGER:
        files.write_by_session(table, rows(ledger, table))
    asked = None
    if config.replay.what_if and sessions.height:
        # Only now, since they load the price list.
        from ctxrot_pipeline.stages.replay.what_if.calls import parts_of
        from ctxrot_pipeline.stages.replay.what_if.stage import what_if_tables

        asked = what_if_tables(sessions, parts_of(ledger), config)
    for index, table in enumerate(("replays", "thread_replays")):
        more = [asked[index].lazy()] if asked else []
        files.write_by_session(table, pl.concat([rows(replays, table), *more]))
    sessions = with_outlook(sessions, rows(ledger, "steps"), config.thresholds)
    calls = rows(ledger, "steps").select(BUDGET_STEP_COLUMNS)
    calls = calls if config.budget.weekly else calls.clear()
    files.write("sessions", with_budget(sessions, collected(calls), config.budget))
    files.write("projects", projects(sessions, collected(rows(ledger, "lessons"))))
    files.write("diagnoses", frame([], DIAGNOSES))
    problems = (
        _reading_problems(read),
        collected(ledger.scan("problems").drop(UNIT).sort(*PROBLEMS)),
        problems_frame([*unmatched, *_unused_settings(models["priced_as"], config)]),
    )
    files.write("problems", _folded(pl.concat(problems).sort("file", "line", maintain_order=True)))
    return tally


def _chosen(
    read: Read, ledger: Cached, models: pl.DataFrame, outcomes: Outcomes, config: RunConfig
) -> tuple[pl.DataFrame, list[Problem], Tally]:
    """The sessions that pass the filters, the outcomes' problems, and what takes every session."""
    everyone = collected(ledger.scan("sessions").drop(UNIT))
    # First, since it also puts each column in one piece, which no later join then has to copy.
    reorder(everyone, time_order(everyone))
    everyone, unmatched = with_outcomes(everyone, outcomes, config.thresholds.success_score)
    # Filters come after the ledger, so that they never change which session owns a call.
    everyone = with_folder_tags(with_repositories(everyone), config)
    # Titles are a trace's text, which the published tables never hold.
    sessions = filtered(everyone, models, config.filters).drop("records", "title")
    tally = Tally(
        _record_counts(read.cached, everyone),
        everyone.height - sessions.height,
        windows(everyone, models, ledger, config),
    )
    return sessions, unmatched, tally


def _reading_problems(read: Read) -> pl.DataFrame:
    """Where a store is damaged as a whole, each range of it says so."""
    is_repeat = (pl.col("code") == Code.DAMAGED_STORE.value) & ~pl.struct(
        *PROBLEMS
    ).is_first_distinct()
    return collected(read.in_order("problems").filter(~is_repeat).drop(UNIT))


def _folded(problems: pl.DataFrame) -> pl.DataFrame:
    """One row for each doubt about a format's usage, however many files raise it."""
    is_doubt = pl.col("code").is_in([code.value for code in DOUBTS_ABOUT_USAGE])
    count = pl.when(is_doubt).then(pl.col("count").sum().over("message")).otherwise("count")
    return problems.with_columns(count).filter(~is_doubt | pl.col("message").is_first_distinct())


def _record_counts(read: Cached, sessions: pl.DataFrame) -> RecordCounts:
    rejected, sessionless = collected(
        read.scan("counts").select("rejected", "sessionless").sum()
    ).row(0)
    in_sessions = collected(read.scan("sessions").select("records").sum()).item()
    kept = int(sessions["records"].sum())
    return RecordCounts(
        in_sessions + sessionless + rejected, kept + sessionless, rejected, in_sessions - kept
    )


def _unused_settings(models: pl.Series, config: RunConfig) -> Iterator[Problem]:
    names = models.drop_nulls().unique().to_list()
    location = Location(path_text(config.config_file) if config.config_file else "settings")
    for pattern in config.models:
        if not any(name_matches(model, pattern) for model in names):
            message = "No call's model matches this name; end it with * to match dated names too."
            yield Problem(
                location.child("models", pattern), Code.UNUSED_SETTING, message, Severity.WARNING
            )
