"""`ctxrot-pipeline compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.cli.exits import CHECK_FAILED
from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import loaded, with_input
from ctxrot_pipeline.cli.options import JsonOption
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.times import as_utc, parse_bound, time_zone
from ctxrot_pipeline.views.terminal.printing import print_json, say

if TYPE_CHECKING:
    import polars as pl

    from ctxrot_pipeline.stages.fleet.overview import Scan


@with_settings(
    "gate.fail_on_regression",
    "gate.allow_little_data",
    "replay.what_if",
    "timezone",
    "inputs",
    "tokenizer",
    "cache",
)
def compare(
    config: RunConfig,
    baseline: Annotated[
        Path | None,
        typer.Argument(help="An earlier output folder, or the only one; else the input."),
    ] = None,
    current: Annotated[Path | None, typer.Argument(help="A later one.")] = None,
    as_json: JsonOption = False,
    at: Annotated[
        str | None, typer.Option("--at", help="Split the sessions at this date or time.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option("--by", help="Compare groups by a tag, repository or branch."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option("--against", help="With --by, the baseline group. By default, the first."),
    ] = None,
) -> None:
    """Show what moved between two runs, or within one. By default, between its two halves."""
    if sum(each is not None for each in (current, at, by)) > 1:
        raise UsageError("Give only one of these: a second output folder, --at DATE or --by TAG.")
    if against is not None and by is None:
        raise UsageError("--against names one of the groups of --by, so it needs that option.")
    if baseline and current:
        _between_runs(baseline, current, config, as_json)
    elif config.gate.fail_on_regression:
        raise UsageError("--fail-on-regression needs two output folders.")
    elif baseline:
        from ctxrot_pipeline.stages.compare.stored import tables_of, whole_sessions_of

        scan = tables_of(baseline)
        whole = whole_sessions_of(baseline) if at else None
        _within(scan, baseline, at, by, against, config, as_json, whole)
    else:
        with loaded(with_input(config)) as fleet:
            _within(fleet.scan, config.output, at, by, against, config, as_json)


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
    (print_json if as_json else print_runs)(result)
    failure = next(gate.regressions(result, config.thresholds, config.gate.allow_little_data), None)
    if failure and config.gate.fail_on_regression:
        say(("Gate failed. ", "bold red"), failure, error=True)
        raise typer.Exit(CHECK_FAILED)


def _within(
    scan: "Scan",
    output: Path,
    at: str | None,
    by: str | None,
    against: str | None,
    config: RunConfig,
    as_json: bool,
    whole_sessions: "pl.DataFrame | None" = None,
) -> None:
    """The history in `output` has the advice that `--at` checks."""
    from ctxrot_pipeline.stages.compare.before_after import before_and_after, halfway
    from ctxrot_pipeline.stages.compare.by_tag import by_tag
    from ctxrot_pipeline.stages.compare.history import last_run_before
    from ctxrot_pipeline.views.terminal.comparison import print_groups, print_split

    if by is not None:
        (print_json if as_json else print_groups)(by_tag(scan, by, config, against))
        return
    moment = as_utc(parse_bound(at, "--at", zone=time_zone(config.timezone)) or halfway(scan))
    split = before_and_after(scan, moment, last_run_before(output, moment), config, whole_sessions)
    (print_json if as_json else print_split)(split)
