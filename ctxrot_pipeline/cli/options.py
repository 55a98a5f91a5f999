"""Options that several commands share, and that are no settings."""

from pathlib import Path
from typing import Annotated

import typer

from ctxrot_pipeline.config import DEFAULT_OUTPUT, DEFAULT_STORE

# The settings that the commands for one session take as flags.
FOR_A_SESSION = ("inputs", "tokenizer", "context_window", "purposes", "redaction.enabled", "cache")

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
        help="A run's output folder. Its kept copies are read too, and its input by default.",
        show_default=str(DEFAULT_OUTPUT),
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
