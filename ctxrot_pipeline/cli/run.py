"""`ctxrot-pipeline run`."""

import os
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.cli import deep_options as deep
from ctxrot_pipeline.cli.options import (
    ConfigOption,
    ContextWindowOption,
    InputsOption,
    OutputFolderOption,
    PolicyOption,
    RegressionOption,
    SweepOption,
    TokenizerOption,
)
from ctxrot_pipeline.cli.terminal import CHECK_FAILED, say
from ctxrot_pipeline.config import (
    DEFAULT_OUTPUT,
    DEFAULT_TOKENIZER,
    Budget,
    DeepSettings,
    GateSettings,
    ReportSettings,
    RunConfig,
)
from ctxrot_pipeline.display import counted
from ctxrot_pipeline.errors import UsageError

if TYPE_CHECKING:
    from ctxrot_pipeline.deep.plan import Plan
    from ctxrot_pipeline.pipeline import RunResult

_FILTERS, _GATE = "Filters", "Gate"
_TOP_ACTIONS = 3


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
    examine: Annotated[
        bool, deep.deep_option("Have a model examine flagged sessions.", "--deep")
    ] = False,
    deep_model: Annotated[
        str | None, deep.deep_option("The main model.", default=DeepSettings.model)
    ] = None,
    deep_sub_model: Annotated[
        str | None, deep.deep_option("The cheaper one.", default=DeepSettings.sub_model)
    ] = None,
    max_sessions: Annotated[
        int | None, deep.deep_option("Only the worst.", default=DeepSettings.max_sessions)
    ] = None,
    deep_concurrency: Annotated[
        int | None, deep.deep_option("Analyses at once.", default=DeepSettings.concurrency)
    ] = None,
    budget_usd: deep.BudgetUsd = None,
    budget_tokens: deep.BudgetTokens = None,
    rpm: deep.Rpm = None,
    tpm: deep.Tpm = None,
    time_limit: deep.TimeLimit = None,
    query: deep.Query = None,
    max_iters: deep.MaxIters = None,
    max_calls: deep.MaxCalls = None,
    api_key: deep.ApiKey = None,
    api_base: deep.ApiBase = None,
    env_file: deep.EnvFile = None,
    dry_run: deep.DryRun = False,
    yes: deep.Yes = False,
    redact: deep.Redact = None,
    content: Annotated[
        bool, typer.Option(help="Allow trace text, such as excerpts, in the output.")
    ] = True,
    csv: Annotated[bool, typer.Option("--csv", help="Also write the tables as CSV.")] = False,
    open_page: Annotated[
        bool, typer.Option("--open", help="Open the report in a browser.")
    ] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(help="An earlier output folder to compare with.", rich_help_panel=_GATE),
    ] = None,
    fail_on_regression: RegressionOption = False,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            help="Exit 1 if, say, 'flagged_share>0.2'. Repeatable.", rich_help_panel=_GATE
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if any input is invalid.")
    ] = False,
    prefect: Annotated[bool, typer.Option("--prefect", help="Run as a Prefect flow.")] = False,
) -> None:
    """Read agent traces and write a fleet report."""
    from ctxrot_pipeline.config_file import with_config_file, with_deep, with_filters, with_policies

    config = RunConfig(
        tuple(inputs),
        output,
        outcomes,
        tokenizer,
        timezone=timezone,
        context_window=context_window,
        budget=Budget(cost_alert, weekly_budget),
        report=ReportSettings(content, csv),
        gate=GateSettings(baseline, fail_on_regression, tuple(fail_if or ())),
    )
    config = with_filters(with_config_file(config, config_file), since, until, agent, model)
    config = with_deep(
        with_policies(config, policy, sweep, replay),
        redact,
        enabled=examine,
        model=deep_model,
        sub_model=deep_sub_model,
        max_sessions=max_sessions,
        concurrency=deep_concurrency,
        budget_usd=budget_usd,
        budget_tokens=budget_tokens,
        rpm=rpm,
        tpm=tpm,
        time_limit=time_limit,
        query=query,
        max_iters=max_iters,
        max_calls=max_calls,
        api_base=api_base,
        env_file=env_file,
        dry_run=dry_run or None,
    )
    if dry_run and not examine:
        raise UsageError("--dry-run shows what --deep would send, so give both.")
    if prefect and api_key:
        raise UsageError("Prefect stores parameters as plain text; put the key in the environment.")
    if deep.is_attended() and not prefect:
        config = deep.with_default_budget(config)
    result = execute(config, prefect, api_key, deep.approval(yes))
    print_summary(result, output)
    if open_page:
        open_report(result.output)
    if strict and (errors := result.summary.problems.errors):
        say(("--strict: ", "bold red"), f"the input has {counted(errors, 'error')}.", error=True)
        raise typer.Exit(CHECK_FAILED)
    if result.summary.gate_failures:
        raise typer.Exit(CHECK_FAILED)


def open_report(output: Path, anchor: str | None = None) -> None:
    address = (output / "report.html").as_uri() + (f"#{anchor}" if anchor else "")
    if not webbrowser.open(address):
        say(f"No browser was found; open {address}", error=True)


def execute(
    config: RunConfig,
    prefect: bool = False,
    api_key: str | None = None,
    approves: Callable[["Plan"], bool] = lambda plan: True,
) -> "RunResult":
    from ctxrot_pipeline.cli.progress import show_progress
    from ctxrot_pipeline.executors import LocalExecutor

    with show_progress() as progress:
        from ctxrot_pipeline.examination import Caller
        from ctxrot_pipeline.pipeline import checked, pipeline

        def ask(plan: "Plan") -> bool:
            with progress.paused():
                return approves(plan)

        if not prefect:
            return pipeline(config, LocalExecutor(progress.update), Caller(api_key, ask))
        config = checked(config)
        progress.update("Running the Prefect flow", 0, 1)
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
    for number, action in enumerate(report.actions[:_TOP_ACTIONS], start=1):
        say(f"  {number}. ", (action.title, "bold"), f" ({action.saves})")
    if report.actions:
        say()
    if report.change:
        say(report.change)
    for line in report.deep_lines:
        say(line)
    for alert in report.alerts:
        say((alert, "bold red"))
    for caveat in report.caveats:
        say((caveat, "yellow"))
    say("Report: ", (str(output / "report.html"), "bold"))
