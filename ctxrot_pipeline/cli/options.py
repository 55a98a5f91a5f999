"""Options that several commands share, and that are no settings."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.config import DEFAULT_OUTPUT, DEFAULT_STORE, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import say

if TYPE_CHECKING:
    from ctxrot_pipeline.stages.read.lookup import SessionIndex

DbOption = Annotated[
    Path | None,
    typer.Option("--db", "-d", readable=False, help="The store.", show_default=str(DEFAULT_STORE)),
]
SessionOption = Annotated[
    str | None,
    typer.Option(
        "--session",
        "-s",
        help="A session's id, or a unique start of it.",
        show_default="the latest",
    ),
]
NotifyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--notify",
        metavar="URL",
        help="Send a digest of each run to this Apprise URL. Repeatable.",
        show_default="$CTXROT_NOTIFY",
    ),
]
ReportOption = Annotated[
    Path | None,
    typer.Option(
        "--report",
        help="An output folder, whose cache shows where the session lies.",
        show_default=str(DEFAULT_OUTPUT),
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def with_store(config: RunConfig, db: Path | None) -> RunConfig:
    """Add the store to the inputs. The default one counts only where nothing else is named."""
    if db is None and config.inputs:
        return config
    db = db or DEFAULT_STORE
    if not os.path.exists(db):  # noqa: PTH110 - Path.exists raises on a forbidden folder
        raise UsageError(f"There is no store at {db}; name one with --db, or traces with --input.")
    return replace(config, inputs=(db, *config.inputs))


def warn_of_errors(index: "SessionIndex") -> None:
    if errors := index.errors:
        first = f"{errors[0].location}: {errors[0].message}"
        say(
            (f"The input has {counted(len(errors), 'error')}, such as {first}", "yellow"),
            error=True,
        )
