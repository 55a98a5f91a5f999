"""`ctxrot-pipeline compare`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ctxrot_pipeline.cli.exits import CHECK_FAILED
from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import JsonOption
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.times import parse_bound, time_zone
from ctxrot_pipeline.views.terminal.printing import say


@with_settings("gate.fail_on_regression", "gate.allow_little_data", "replay.what_if", "timezone")
def compare(
    config: RunConfig,
    baseline: Annotated[Path, typer.Argument(help="An earlier output folder, or the only one.")],
    current: Annotated[Path | None, typer.Argument(help="A later one.")] = None,
    as_json: JsonOption = False,
    at: Annotated[
        str | None, typer.Option("--at", help="Split one run's sessions at this date or time.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option("--by", help="Compare one run's groups by a tag, repository or branch."),
    ] = None,
) -> None:
    """Show what moved between two runs, or within one, with intervals over sessions."""
    if [current, at, by].count(None) != 2:
        raise UsageError("Name two output folders, or one with either --at DATE or --by TAG.")
    if current is not None:
        _between_runs(baseline, current, config, as_json)
    elif config.gate.fail_on_regression:
        raise UsageError("--fail-on-regression needs two output folders.")
    else:
        _within_a_run(baseline, at, by, config, as_json)


def _between_runs(baseline: Path, current: Path, config: RunConfig, as_json: bool) -> None:
    from ctxrot_pipeline.stages.compare import comparison, gate
    from ctxrot_pipeline.stages.compare.stored import sessions_of, tokenizer_of
    from ctxrot_pipeline.views.terminal.comparison import print_runs

    result = comparison.compare(
        sessions_of(baseline),
        sessions_of(current),
        config.thresholds,
        tokenizers=(tokenizer_of(baseline), tokenizer_of(current)),
    )
    (_print_json if as_json else print_runs)(result)
    failure = next(gate.regressions(result, config.thresholds, config.gate.allow_little_data), None)
    if failure and config.gate.fail_on_regression:
        say(("Gate failed. ", "bold red"), failure, error=True)
        raise typer.Exit(CHECK_FAILED)


def _within_a_run(
    folder: Path, at: str | None, by: str | None, config: RunConfig, as_json: bool
) -> None:
    from ctxrot_pipeline.stages.compare.before_after import before_and_after
    from ctxrot_pipeline.stages.compare.by_tag import by_tag
    from ctxrot_pipeline.stages.compare.history import last_run_before
    from ctxrot_pipeline.stages.compare.stored import tables_of
    from ctxrot_pipeline.views.terminal.comparison import print_groups, print_split

    scan = tables_of(folder)
    if moment := parse_bound(at, "--at", zone=time_zone(config.timezone)):
        split = before_and_after(scan, moment, last_run_before(folder, moment), config)
        (_print_json if as_json else print_split)(split)
    else:
        (_print_json if as_json else print_groups)(by_tag(scan, str(by), config))


def _print_json(result: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(result)).decode())
