"""`analyze`, `summary` and `tail`: one session at a time."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import (
    DbOption,
    JsonOption,
    ReportOption,
    SessionOption,
    warn_of_errors,
    with_store,
)
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.terminal.printing import console, say

if TYPE_CHECKING:
    from ctxrot_pipeline.core.tables import AnalysedTables

_POLL_SECONDS = 0.4
_with_settings = with_settings("inputs", "tokenizer", "context_window")


@_with_settings
def analyze(
    config: RunConfig,
    db: DbOption = None,
    session: SessionOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
) -> None:
    """Show one session's repetition, growth and tools, step by step."""
    config = with_store(config, db)
    tables = measured(config, session, report)
    from ctxrot_pipeline.stages.fleet.in_memory import analysis_result
    from ctxrot_pipeline.views.terminal import session as session_view

    if as_json:
        print(json.dumps(analysis_result(tables), indent=2))
    else:
        console().print(
            *session_view.analysis(tables, config.thresholds, console().width), sep="\n"
        )


@_with_settings
def summary(
    config: RunConfig,
    db: DbOption = None,
    session: SessionOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
) -> None:
    """Print one session's figures."""
    tables = measured(with_store(config, db), session, report)
    from ctxrot_pipeline.views.terminal import session as session_view

    if as_json:
        row = tables.sessions.row(0, named=True)
        print(json.dumps(row, indent=2, default=lambda moment: moment.isoformat()))
    else:
        console().print(session_view.overview(tables))


@_with_settings
def tail(config: RunConfig, db: DbOption = None, session: SessionOption = None) -> None:
    """Follow calls as they are recorded, until Ctrl-C or, with --session, until it ends."""
    config = with_store(config, db)
    with suppress(KeyboardInterrupt):
        from ctxrot_pipeline.views.terminal import session as session_view
        from ctxrot_pipeline.views.terminal.following import Follower

        follower = Follower(config, session)
        say((f"Following {', '.join(map(str, config.inputs))}. Ctrl-C stops.", "dim"), error=True)
        while not follower.is_done:
            for update in follower.poll():
                out = console()
                for line in session_view.feed(
                    update, config.thresholds, out.width, out.is_terminal
                ):
                    out.print(line, soft_wrap=True)
            time.sleep(_POLL_SECONDS)


def measured(config: RunConfig, wanted: str | None, report: Path | None = None) -> "AnalysedTables":
    from ctxrot_pipeline.stages.fleet.in_memory import analysed, counter_for, measure_sessions
    from ctxrot_pipeline.stages.read.narrowing import index_holding

    index = index_holding(wanted, config, report)
    tables = analysed(measure_sessions(index.pieces(index.find(wanted)), config), config)
    warn_of_errors(index)
    if reason := counter_for(config.tokenizer).fallback_reason:
        say((f"Text was counted as characters / 4, since {reason}.", "yellow"), error=True)
    return tables
