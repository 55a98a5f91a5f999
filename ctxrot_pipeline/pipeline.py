"""The order of the stages. They pass paths and small records; data moves as Parquet."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl

from ctxrot_pipeline.analysis import finish_tables
from ctxrot_pipeline.config import DEFAULT_TOKENIZER, RunConfig
from ctxrot_pipeline.deep.plan import flagged_sessions
from ctxrot_pipeline.deep.results import deep_summary, diagnoses_table
from ctxrot_pipeline.errors import UsageError
from ctxrot_pipeline.examination import Caller, examine, require_ready
from ctxrot_pipeline.executors import Executor
from ctxrot_pipeline.gate.checks import failures, require_valid
from ctxrot_pipeline.gate.comparison import compare, sessions_of
from ctxrot_pipeline.ingest.batch import BatchResult, process_batch
from ctxrot_pipeline.ingest.plan import plan_batches
from ctxrot_pipeline.ingest.texts import session_texts
from ctxrot_pipeline.ledger.outcomes import Outcomes, read_outcomes
from ctxrot_pipeline.ledger.reconcile import Tally
from ctxrot_pipeline.metrics import fleet
from ctxrot_pipeline.metrics.budget import latest_week
from ctxrot_pipeline.metrics.rot_curve import rot_curve
from ctxrot_pipeline.problems import nothing_readable
from ctxrot_pipeline.replay.advice import replay_summary
from ctxrot_pipeline.replay.tables import replay_tables
from ctxrot_pipeline.report.build import build_report
from ctxrot_pipeline.report.files import write_report
from ctxrot_pipeline.report.model import Report, Run
from ctxrot_pipeline.report.sharing import without_content, write_csv
from ctxrot_pipeline.sources.files import is_stream, path_text, require_paths
from ctxrot_pipeline.summary import FORMAT_VERSION, DeepRun, RecordCounts, Summary, TokenizerUsed
from ctxrot_pipeline.tables import DiagnosedTables, FleetTables, Tables, problems_in, write_table
from ctxrot_pipeline.times import time_zone
from ctxrot_pipeline.tokens import CHARACTERS, TokenCounter, prepare_counter
from ctxrot_pipeline.version import __version__
from ctxrot_pipeline.workspace import DIAGNOSES_FOLDER, Workspace, open_workspace


@dataclass(frozen=True)
class RunResult:
    output: Path
    report: Report

    @property
    def summary(self) -> Summary:
        return self.report.summary


def pipeline(config: RunConfig, executor: Executor, caller: Caller | None = None) -> RunResult:
    config, caller = checked(config), caller or Caller()
    if config.deep.enabled:
        require_ready(config, caller)
    outcomes = read_outcomes(config.outcomes) if config.outcomes else Outcomes()
    wait = config.limits.tokenizer_wait_seconds
    with open_workspace(config.output) as workspace:
        batches = executor.run("discover", partial(plan_batches, config))
        if not batches:
            raise UsageError(f"There are no files in {', '.join(map(path_text, config.inputs))}.")
        counter = executor.run("tokenizer", partial(prepare_counter, config.tokenizer, wait))
        read = partial(process_batch, counter=counter, config=config, into=workspace.batches)
        results = executor.run_all("read", [partial(read, batch) for batch in batches])
        tally = executor.run("reconcile", partial(_reconcile, results, outcomes, config, workspace))
        executor.run("replay", partial(_replay, config, workspace))
        examined = partial(_deep, config, caller, workspace)
        deep = executor.run("deep", examined) if config.deep.enabled else examined()
        summary = executor.run(
            "summarise", partial(_summarise, tally, results, counter, config, workspace)
        )
        report = executor.run(
            "report", partial(_report, replace(summary, deep=deep), config, workspace)
        )
        executor.run("publish", workspace.publish)
    return RunResult(config.output, report)


def checked(config: RunConfig) -> RunConfig:
    """Refuse what can't work, and make paths absolute: a worker may start in another folder."""
    require_paths(config.inputs)
    require_valid(config.gate)
    output = Path(os.path.realpath(config.output))
    for path in config.inputs:
        if is_stream(path):
            raise UsageError(f"The input {path} is a pipe or a device; save it to a file first.")
        if path.resolve().is_relative_to(output):
            raise UsageError(
                f"The input {path_text(path)} is within the output folder, which is never read; "
                "choose another --output."
            )
    is_named = config.tokenizer in (DEFAULT_TOKENIZER, CHARACTERS)
    return replace(
        config,
        inputs=tuple(path.resolve() for path in config.inputs),
        output=output,
        timezone=time_zone(config.timezone).key,
        gate=replace(
            config.gate, baseline=config.gate.baseline and config.gate.baseline.absolute()
        ),
        outcomes=config.outcomes and config.outcomes.absolute(),
        tokenizer=config.tokenizer if is_named else str(Path(config.tokenizer).absolute()),
    )


def _reconcile(
    results: list[BatchResult], outcomes: Outcomes, config: RunConfig, workspace: Workspace
) -> Tally:
    batches = Tables.read(*(folder for result in results for folder in result.folders))
    if batches.sessions.is_empty():
        causes = problems_in(batches.problems)
        raise UsageError(nothing_readable(map(path_text, config.inputs), causes))
    tables, tally = finish_tables(batches, outcomes, config)
    tables.write(workspace.tables)
    return tally


def _replay(config: RunConfig, workspace: Workspace) -> None:
    by_session, by_thread = replay_tables(Tables.read(workspace.tables), config)
    write_table(by_session, workspace.tables, "replays")
    write_table(by_thread, workspace.tables, "thread_replays")


def _deep(config: RunConfig, caller: Caller, workspace: Workspace) -> DeepRun | None:
    cases, summary = [], None
    if config.deep.enabled:
        tables = DiagnosedTables.read(workspace.tables)
        saved = workspace.output / DIAGNOSES_FOLDER
        plan, gate = examine(flagged_sessions(tables.sessions), tables, config, caller, saved)
        cases, summary = plan.cases, deep_summary(plan, gate)
    write_table(diagnoses_table(cases, config.redaction.redactor()), workspace.tables, "diagnoses")
    return summary


def _summarise(
    tally: Tally,
    results: list[BatchResult],
    counter: TokenCounter,
    config: RunConfig,
    workspace: Workspace,
) -> Summary:
    tables = FleetTables.read(workspace.tables)
    accepted = tally.accepted + sum(result.sessionless for result in results)
    rejected = sum(result.rejected for result in results)
    return Summary(
        FORMAT_VERSION,
        f"ctxrot-pipeline {__version__}",
        datetime.now(UTC).replace(microsecond=0),
        [path_text(path) for path in config.inputs],
        RecordCounts(accepted + rejected + tally.duplicate, accepted, rejected, tally.duplicate),
        fleet.fleet_totals(tables.sessions, tables.steps),
        fleet.cost_sources(tables.steps),
        rot_curve(tables.sessions, tables.steps, config.thresholds),
        fleet.problem_counts(tables.problems),
        fleet.left_out(tables.problems, tally.filtered_sessions),
        TokenizerUsed(counter.name, counter.fallback_reason),
        time_zone(config.timezone).key,
        fleet.days(tables.steps),
        fleet.waste_by_kind(tables.findings),
        fleet.fleet_health(tables.sessions, tables.projects),
        latest_week(tables.sessions, tables.steps, config.budget),
        replay_summary(tables, config),
    )


def _report(summary: Summary, config: RunConfig, workspace: Workspace) -> Report:
    tables = FleetTables.read(workspace.tables)
    summary = _gated(summary, tables.sessions, config)
    # A session that was asked for is read whatever its size.
    most_bytes = math.inf if config.focus else config.limits.excerpt_bytes
    read_texts = partial(session_texts, tables, limits=config.limits, most_bytes=most_bytes)
    if not config.report.content:
        tables = without_content(tables)
        tables.write(workspace.tables)
    if config.report.csv:
        write_csv(tables, workspace.tables)
    report, explorer = build_report(Run(summary, tables, config), read_texts)
    write_report(report, explorer, workspace.staged)
    return report


def _gated(summary: Summary, sessions: pl.DataFrame, config: RunConfig) -> Summary:
    comparison = None
    if config.gate.baseline:
        comparison = compare(sessions_of(config.gate.baseline), sessions, config.thresholds)
    else:
        with suppress(UsageError):
            comparison = compare(
                sessions_of(config.output), sessions, config.thresholds, "last_run"
            )
    summary = replace(summary, comparison=comparison)
    return replace(
        summary, gate_failures=list(failures(config.gate, summary, sessions, config.thresholds))
    )
