"""Assembling the report from a run's summary and tables."""

from collections.abc import Callable

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.report import headline
from ctxrot_pipeline.report.model import Report, Run, Section
from ctxrot_pipeline.report.sections import (
    costs,
    curve,
    diagnoses,
    findings,
    groups,
    growth,
    health,
    policies,
    problems,
    worst,
)
from ctxrot_pipeline.summary import Summary
from ctxrot_pipeline.tables import FleetTables

SECTIONS: tuple[Callable[[Run], Section | None], ...] = (
    findings.waste_by_kind,
    worst.worst_sessions,
    findings.dearest_findings,
    policies.policies,
    diagnoses.diagnoses,
    diagnoses.recurring_causes,
    curve.rot_curve,
    curve.success_by_context,
    health.health,
    health.budget,
    health.continuity,
    growth.context_growth,
    groups.by_agent,
    groups.by_model,
    costs.cost_sources,
    costs.by_day,
    growth.tools,
    problems.problems,
)


def build_report(summary: Summary, tables: FleetTables, config: RunConfig) -> Report:
    run = Run(summary, tables, config)
    return Report(
        summary,
        headline.scope(run),
        headline.verdict(run),
        headline.rot_verdict(run),
        headline.figures(summary),
        list(headline.caveats(run)),
        [section for build in SECTIONS if (section := build(run))],
        list(headline.alerts(run)),
        diagnoses.terminal_lines(run),
    )
