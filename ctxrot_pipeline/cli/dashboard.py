"""`ctxrot-pipeline dashboard`."""

from dataclasses import replace
from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import key_of, with_input
from ctxrot_pipeline.cli.options import SessionOption
from ctxrot_pipeline.cli.run import execute, open_report, print_summary
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.config.resolving import OF_A_REPORT


@with_settings("inputs", "output", "tokenizer", "cache", unused=(*OF_A_REPORT, "output"))
def dashboard(
    config: RunConfig,
    session: SessionOption = None,
    open_page: Annotated[bool, typer.Option("--open/--no-open", help="Open a browser.")] = True,
) -> None:
    """Build the HTML report and open it."""
    config, output = with_input(config), config.output
    from ctxrot_pipeline.views.fleet.model import session_anchor

    focus = None if session is None else key_of(session, config)
    result = execute(replace(config, focus=focus))
    print_summary(result, output)
    if open_page:
        open_report(result.output, focus and session_anchor(focus))
