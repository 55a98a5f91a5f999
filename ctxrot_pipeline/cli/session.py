"""`analyze` and `summary`: one session at a time."""

from typing import TYPE_CHECKING

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import loaded, with_input
from ctxrot_pipeline.cli.options import FOR_A_SESSION, JsonOption, ReportOption, SessionOption
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.terminal.printing import console, print_json

if TYPE_CHECKING:
    from ctxrot_pipeline.core.tables import AnalysedTables

_TABLES_SHOWN = ("steps", "tool_calls", "findings", "tools", "spend")


@with_settings(*FOR_A_SESSION)
def analyze(
    config: RunConfig,
    session: SessionOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
) -> None:
    """Show one session's findings, repetition, growth and tools, step by step."""
    tables = _tables_of(session, with_input(config, report))
    from ctxrot_pipeline.views.ctxrot_result import analysis_result
    from ctxrot_pipeline.views.terminal import session as session_view

    if as_json:
        print_json(analysis_result(tables))
    else:
        console().print(
            *session_view.analysis(tables, config.thresholds, console().width), sep="\n"
        )


@with_settings(*FOR_A_SESSION)
def summary(
    config: RunConfig,
    session: SessionOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
) -> None:
    """Print one session's figures."""
    tables = _tables_of(session, with_input(config, report))
    from ctxrot_pipeline.views.terminal import session as session_view

    if as_json:
        row = tables.sessions.row(0, named=True)
        times = {name: row[name] and row[name].isoformat() for name in ("started_at", "ended_at")}
        print_json(row | times)
    else:
        console().print(session_view.overview(tables))


def _tables_of(wanted: str | None, config: RunConfig) -> "AnalysedTables":
    with loaded(config) as fleet:
        from ctxrot_pipeline.stages.fleet.session_search import find_session

        return fleet.tables([find_session(fleet, wanted)], _TABLES_SHOWN)
