"""The command line: arguments, printing and exit codes. Heavy imports wait for their command."""

from typing import Annotated

import typer

from ctxrot_pipeline import __version__
from ctxrot_pipeline.cli.run import run
from ctxrot_pipeline.cli.terminal import exits_on_usage_error
from ctxrot_pipeline.cli.validate import validate

app = typer.Typer(
    name="ctxrot-pipeline",
    no_args_is_help=True,
    add_completion=False,
    # Locals would put trace text into a crash report.
    pretty_exceptions_enable=False,
)
for command in (run, validate):
    app.command()(exits_on_usage_error(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ctxrot-pipeline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find context rot in a fleet of LLM agent traces."""


def main() -> None:
    app(prog_name="ctxrot-pipeline")
