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
from ctxrot_pipeline.views.terminal.printing import print_table, say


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
    from ctxrot_pipeline.stages.compare import before_after, by_tag, comparison, gate as checks
    from ctxrot_pipeline.views.fleet import changes
    from ctxrot_pipeline.views.terminal.comparison import print_groups, print_split

    if [current, at, by].count(None) != 2:
        raise UsageError("Name two output folders, or one with either --at DATE or --by TAG.")
    if current is None:
        if config.gate.fail_on_regression:
            raise UsageError("--fail-on-regression needs two output folders.")
        if moment := parse_bound(at, "--at", zone=time_zone(config.timezone)):
            split = before_after.before_and_after(baseline, moment, config)
            (_print_json if as_json else print_split)(split)
        else:
            (_print_json if as_json else print_groups)(by_tag.by_tag(baseline, str(by), config))
        return
    thresholds = config.thresholds
    result = comparison.compare(
        comparison.sessions_of(baseline), comparison.sessions_of(current), thresholds
    )
    if as_json:
        _print_json(result)
    else:
        table = changes.table(result)
        say((changes.sentence(result), "bold"))
        print_table([column.title for column in table.columns], table.rows)
        say((f"Intervals are {table.columns[3].meaning}. {table.footnote or ''}", "dim"))
    failure = next(checks.regressions(result, thresholds, config.gate.allow_little_data), None)
    if failure and config.gate.fail_on_regression:
        say(("Gate failed. ", "bold red"), failure, error=True)
        raise typer.Exit(CHECK_FAILED)


def _print_json(result: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(result)).decode())
