"""`ctxrot-pipeline run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.cli.options import (
    ConfigOption,
    ContextWindowOption,
    InputsOption,
    OutputFolderOption,
    PolicyOption,
    SweepOption,
    TokenizerOption,
)
from ctxrot_pipeline.cli.terminal import CHECK_FAILED, say
from ctxrot_pipeline.config import DEFAULT_OUTPUT, DEFAULT_TOKENIZER, Budget, RunConfig
from ctxrot_pipeline.display import counted

if TYPE_CHECKING:
    from ctxrot_pipeline.pipeline import RunResult

_FILTERS = "Filters"


def run(
    inputs: InputsOption,
    output: OutputFolderOption = DEFAULT_OUTPUT,
    outcomes: Annotated[
        Path | None, typer.Option(help="A CSV file with the columns session_id and success.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            help="Sessions started on or after this date or time.", rich_help_panel=_FILTERS
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(help="Sessions started up to this date or time.", rich_help_panel=_FILTERS),
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(help="Sessions of this agent. Repeatable; takes *.", rich_help_panel=_FILTERS),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="Sessions that called this model. Repeatable; takes *.", rich_help_panel=_FILTERS
        ),
    ] = None,
    tokenizer: TokenizerOption = DEFAULT_TOKENIZER,
    config_file: ConfigOption = None,
    context_window: ContextWindowOption = None,
    timezone: Annotated[
        str | None,
        typer.Option(help="Where days begin, such as America/Los_Angeles.", show_default="UTC"),
    ] = None,
    cost_alert: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Name sessions that cost this much.")
    ] = None,
    weekly_budget: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Report the risk to this budget.")
    ] = None,
    policy: PolicyOption = None,
    sweep: SweepOption = False,
    replay: Annotated[bool, typer.Option(help="Replay context policies.")] = True,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if any input is invalid.")
    ] = False,
    prefect: Annotated[bool, typer.Option("--prefect", help="Run as a Prefect flow.")] = False,
) -> None:
    """Read agent traces and write a fleet report."""
    from ctxrot_pipeline.config_file import with_config_file, with_filters, with_policies

    config = RunConfig(
        tuple(inputs),
        output,
        outcomes,
        tokenizer,
        timezone=timezone,
        context_window=context_window,
        budget=Budget(cost_alert, weekly_budget),
    )
    config = with_filters(with_config_file(config, config_file), since, until, agent, model)
    result = execute(with_policies(config, policy, sweep, replay), prefect)
    print_summary(result, output)
    if strict and (errors := result.summary.problems.errors):
        say(("--strict: ", "bold red"), f"the input has {counted(errors, 'error')}.", error=True)
        raise typer.Exit(CHECK_FAILED)


def execute(config: RunConfig, prefect: bool = False) -> "RunResult":
    from ctxrot_pipeline.cli.progress import show_progress
    from ctxrot_pipeline.executors import LocalExecutor

    with show_progress() as on_progress:
        from ctxrot_pipeline.pipeline import checked, pipeline

        if not prefect:
            return pipeline(config, LocalExecutor(on_progress))
        config = checked(config)
        on_progress("Running the Prefect flow", 0, 1)
        # The server still gets every log line; here they would bury the summary.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        from ctxrot_pipeline.flow import fleet_report, require_server

        require_server()
        return fleet_report(config)


def print_summary(result: "RunResult", output: Path) -> None:
    report = result.report
    say((report.verdict, "bold"))
    say(report.rot_verdict)
    say()
    width = max(len(figure.value) for figure in report.figures)
    for figure in report.figures:
        say(
            f"  {figure.label:<15}",
            (f"{figure.value:>{width}}", "bold"),
            (f"  {figure.detail}", "dim"),
        )
    say()
    for alert in report.alerts:
        say((alert, "bold red"))
    for caveat in report.caveats:
        say((caveat, "yellow"))
    say("Report: ", (str(output / "report.html"), "bold"))
