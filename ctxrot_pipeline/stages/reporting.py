"""A run's summary, its comparison and gate, and its reports."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from ctxrot_pipeline.cache.memo import Memo
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.errors import UsageError
from ctxrot_pipeline.gate.checks import failures
from ctxrot_pipeline.gate.comparison import compare, sessions_of
from ctxrot_pipeline.history import earlier_runs
from ctxrot_pipeline.ingest.texts import session_texts
from ctxrot_pipeline.metrics import fleet
from ctxrot_pipeline.metrics.budget import latest_week
from ctxrot_pipeline.metrics.rot_curve import rot_curve
from ctxrot_pipeline.overview import Overview
from ctxrot_pipeline.replay.advice import replay_summary
from ctxrot_pipeline.report.build import build_report
from ctxrot_pipeline.report.files import write_report
from ctxrot_pipeline.report.model import Report, Run
from ctxrot_pipeline.report.painter import Painter
from ctxrot_pipeline.sources.files import path_text
from ctxrot_pipeline.stages.assembling import Tally
from ctxrot_pipeline.summary import FORMAT_VERSION, Summary, TokenizerUsed
from ctxrot_pipeline.tokens import TokenCounter
from ctxrot_pipeline.version import __version__
from ctxrot_pipeline.workspace import Workspace


def summarise(
    tally: Tally, counter: TokenCounter, config: RunConfig, workspace: Workspace
) -> Summary:
    tables = Overview.read(workspace.tables)
    summary = Summary(
        FORMAT_VERSION,
        f"ctxrot-pipeline {__version__}",
        datetime.now(UTC).replace(microsecond=0),
        [path_text(path) for path in config.inputs],
        tally.records,
        fleet.fleet_totals(tables.sessions, tables.steps),
        fleet.cost_sources(tables.steps),
        rot_curve(tables.sessions, tables.steps, config.thresholds),
        fleet.problem_counts(tables.problems),
        fleet.left_out(tables.problems, tally.filtered_sessions),
        TokenizerUsed(counter.name, counter.fallback_reason),
        config.timezone or "UTC",
        fleet.days(tables.steps),
        fleet.waste_by_kind(tables.findings),
        fleet.fleet_health(tables.sessions, tables.projects),
        latest_week(tables.sessions, tables.steps, config.budget),
        replay_summary(tables, config),
        run_id=workspace.run_id,
    )
    summary = _compared(summary, tables.sessions, config)
    failed = failures(config.gate, summary, tables.sessions, config.thresholds)
    return replace(summary, gate_failures=list(failed))


def write_reports(
    summary: Summary, config: RunConfig, workspace: Workspace, memo: Memo, painter: Painter
) -> Report:
    # A session that was asked for is read whatever its size.
    most_bytes = math.inf if config.focus else config.limits.excerpt_bytes
    read_texts = partial(session_texts, limits=config.limits, most_bytes=most_bytes)
    run = Run(
        summary,
        Overview.read(workspace.tables),
        config,
        memo,
        painter,
        earlier_runs(workspace.output),
    )
    report, explorer = build_report(run, read_texts)
    write_report(report, explorer, workspace.staged)
    memo.save()
    return report


def _compared(summary: Summary, sessions: pl.DataFrame, config: RunConfig) -> Summary:
    last, comparison = None, None
    with suppress(UsageError):
        last = sessions_of(config.output)
    if config.gate.baseline:
        comparison = compare(sessions_of(config.gate.baseline), sessions, config.thresholds)
    elif last is not None:
        comparison = compare(last, sessions, config.thresholds, "last_run")
    alerted = sessions.filter("cost_alert")
    if last is not None and "cost_alert" in last.columns:
        alerted = alerted.join(last.filter("cost_alert"), on="session_key", how="anti")
    return replace(summary, comparison=comparison, new_cost_alerts=alerted.height)
