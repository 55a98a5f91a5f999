"""`analyze` and `summary`: one session at a time."""

from typing import TYPE_CHECKING

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import loaded, with_input
from ctxrot_pipeline.cli.options import FOR_A_SESSION, JsonOption, ReportOption, SessionOption
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.terminal.printing import console, print_json

if TYPE_CHECKING:
    from ctxrot_pipeline.core.tables import AnalysedTables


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
    from ctxrot_pipeline.views.terminal.session import analysis

    if as_json:
        print_json(analysis_result(tables))
    else:
        console().print(*analysis(tables, config, console().width), sep="\n")


@with_settings(*FOR_A_SESSION)
def summary(
    config: RunConfig,
    session: SessionOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
) -> None:
    """Print one session's figures."""
    tables = _tables_of(session, with_input(config, report))
    from ctxrot_pipeline.views.session.view import view_of
    from ctxrot_pipeline.views.terminal.session import overview

    if as_json:
        row = tables.sessions.row(0, named=True)
        times = {name: row[name] and row[name].isoformat() for name in ("started_at", "ended_at")}
        print_json(row | times)
    else:
        console().print(overview(view_of(tables, config), tables))


def _tables_of(wanted: str | None, config: RunConfig) -> "AnalysedTables":
    with loaded(config) as fleet:
        from ctxrot_pipeline.stages.fleet.session_search import find_session
        from ctxrot_pipeline.views.session.view import TABLES_OF_A_VIEW

        return fleet.tables([find_session(fleet, wanted)], TABLES_OF_A_VIEW)
