"""`ctxrot-pipeline dashboard`."""

from dataclasses import replace
from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import DbOption, SessionOption, with_store
from ctxrot_pipeline.cli.run import execute, open_report, print_summary
from ctxrot_pipeline.config import RunConfig


@with_settings("inputs", "output", "tokenizer")
def dashboard(
    config: RunConfig,
    db: DbOption = None,
    session: SessionOption = None,
    open_page: Annotated[bool, typer.Option("--open/--no-open", help="Open a browser.")] = True,
) -> None:
    """Build the HTML report for a store, and open it."""
    config, output = with_store(config, db), config.output
    from ctxrot_pipeline.stages.read.narrowing import index_holding
    from ctxrot_pipeline.views.fleet.model import session_anchor

    focus = None if session is None else index_holding(session, config).find(session).key
    result = execute(replace(config, focus=focus))
    print_summary(result, output)
    if open_page:
        open_report(result.output, focus and session_anchor(focus))
