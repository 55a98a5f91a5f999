"""`ctxrot-pipeline tui`. Textual is imported only once the command runs."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import DbOption, with_store
from ctxrot_pipeline.config import DEFAULT_OUTPUT, RunConfig
from ctxrot_pipeline.core.errors import UsageError


@with_settings("inputs", "tokenizer", "context_window", "redaction.enabled")
def tui(
    config: RunConfig,
    db: DbOption = None,
    session: Annotated[
        str | None,
        typer.Option("--session", "-s", help="Open this session: its id, or a unique start of it."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            "--report",
            help="An output folder, whose kept copies are read too.",
            show_default=str(DEFAULT_OUTPUT),
        ),
    ] = None,
) -> None:
    """Browse sessions in the terminal, as they are recorded."""
    if not _is_in_a_terminal():
        raise UsageError("tui needs a terminal; without one, use analyze, tail or run.")
    config = replace(with_store(config, db), output=report or config.output)
    from ctxrot_pipeline.pipeline import checked
    from ctxrot_pipeline.views.tui.app import Browser
    from ctxrot_pipeline.views.tui.background import Background
    from ctxrot_pipeline.views.tui.cache_folder import own_workspace
    from ctxrot_pipeline.views.tui.loading import Loader

    config = checked(config)
    with own_workspace(config) as space, closing(Background(config.workers)) as background:
        browser = Browser(Loader(config, space, background), session)
        refusal = browser.run()
    if refusal:
        raise UsageError(refusal)
    raise typer.Exit(browser.return_code or 0)


def _is_in_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()
