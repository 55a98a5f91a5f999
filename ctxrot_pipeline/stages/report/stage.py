"""Writing a run's reports from its summary and its tables."""

import msgspec

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import collected, reorder
from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.runtime.executors import Executor
from ctxrot_pipeline.stages.fleet.history import earlier_runs
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.summary import Summary
from ctxrot_pipeline.stages.fleet.table_files import TableFiles
from ctxrot_pipeline.stages.report.bill import Bill
from ctxrot_pipeline.stages.report.build import build_report
from ctxrot_pipeline.stages.report.files import write_report
from ctxrot_pipeline.stages.report.model import Report, Run
from ctxrot_pipeline.stages.report.ranking import described, ranking


def write_reports(
    summary: Summary,
    ledger: Cached,
    config: RunConfig,
    files: TableFiles,
    memo: Memo,
    executor: Executor,
) -> Report:
    workspace = files.workspace
    tables = Overview.read(workspace.tables)
    reorder(tables.sessions, ranking(tables.sessions))
    bill = memo.remembered(
        ("bill", files.made_by), lambda: msgspec.to_builtins(Bill.of(tables, summary.totals))
    )
    run = Run(
        summary,
        tables,
        files.made_by,
        config,
        memo,
        earlier_runs(workspace.output),
        described(
            tables, collected(ledger.scan("sessions").select("session_key", "title")), config
        ),
        msgspec.convert(bill, Bill),
        files.aliases,
    )
    report, explorer = build_report(run, executor)
    write_report(report, explorer, workspace.staged)
    memo.save()
    return report
