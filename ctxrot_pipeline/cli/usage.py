"""`ctxrot-pipeline usage`."""

from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import loaded, with_input
from ctxrot_pipeline.cli.options import (
    BUT_FOR_FILTERS,
    FOR_A_FLEET,
    CsvOption,
    JsonOption,
    ReportOption,
    require_one_form,
)
from ctxrot_pipeline.config import RunConfig, UsageBy
from ctxrot_pipeline.views.terminal.printing import console, print_csv, print_json, say

_ROWS_ON_A_SCREEN = 31


@with_settings(*FOR_A_FLEET, unused=BUT_FOR_FILTERS)
def usage(
    config: RunConfig,
    by: Annotated[UsageBy, typer.Option("--by", help="What to add up by.")] = UsageBy.DAY,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            min=1,
            help="List only the latest periods, or the dearest rows.",
            show_default=f"{_ROWS_ON_A_SCREEN}, or all with --json or --csv",
        ),
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    report: ReportOption = None,
) -> None:
    """Print calls, tokens, cost and waste, by day or by something else."""
    require_one_form(as_json, as_csv)
    if not (limit or as_json or as_csv):
        limit = _ROWS_ON_A_SCREEN
    with loaded(with_input(config, report)) as fleet:
        from ctxrot_pipeline.stages.fleet.usage import agents_that_deleted_sessions, usage_by
        from ctxrot_pipeline.views.terminal.usage import cleanup_warning, usage_screen

        found = usage_by(fleet, by, limit)
        if as_json:
            print_json({"rows": found.rows.to_dicts(), "totals": found.totals})
        elif as_csv:
            print_csv(found.rows)
        else:
            console().print(*usage_screen(found, by, config, console().width), sep="\n")
        for agent in agents_that_deleted_sessions(fleet):
            say((cleanup_warning(agent), "yellow"), error=as_json or as_csv, wraps=True)
