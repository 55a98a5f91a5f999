"""What `query` prints: its guide, a table's columns, or an answer."""

import re
from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType

from ctxrot_pipeline.core.tables import DECLARED, declarations
from ctxrot_pipeline.views.terminal.printing import literal, plain_table

EXAMPLES = {
    "The dearest sessions": (
        "SELECT session_id, title, cost_usd FROM sessions ORDER BY cost_usd DESC NULLS LAST LIMIT 5"
    ),
    "Waste by kind": (
        "SELECT kind, count(*) AS n, sum(wasted_usd) AS usd FROM findings "
        "GROUP BY kind ORDER BY usd DESC"
    ),
    "The tools that fail most": (
        "SELECT tool_name, count(*) AS failures FROM tool_calls WHERE failed "
        "GROUP BY tool_name ORDER BY failures DESC LIMIT 5"
    ),
    "What sub-agents cost, by repository": (
        "SELECT repository, sum(steps.cost_usd) AS usd FROM steps JOIN sessions "
        "USING (session_key) WHERE thread <> 'main' AND NOT copied GROUP BY repository"
    ),
}
_ROWS_ON_A_SCREEN = 100
_LINK = re.compile(r"\[([^\]\[]++)\]\([^()]++\)")


def table_meanings() -> list[dict[str, str]]:
    return [
        {"table": name, "meaning": _plain(table["about"]).partition(". ")[0].rstrip(".") + "."}
        for name, table in DECLARED.items()
    ]


def column_meanings(table: str) -> list[dict[str, str]]:
    extended = declarations(DECLARED[table].get("extends", table))
    return [
        {"column": name, "type": kind, "meaning": _plain(meaning)}
        for name, (kind, meaning) in (extended | declarations(table)).items()
    ]


def guide() -> Iterator[RenderableType]:
    yield from rows_screen(pl.DataFrame(table_meanings()))
    yield ""
    yield literal("Give a table's name for its columns, or SQL for an answer:")
    for question, sql in EXAMPLES.items():
        yield ""
        yield literal((f"# {question}", "dim"))
        yield literal(f'ctxrot-pipeline query "{sql}"')


def rows_screen(rows: pl.DataFrame) -> Iterator[RenderableType]:
    words = tuple(name for name, kind in rows.schema.items() if not kind.is_numeric())
    table = plain_table(*rows.columns, left=words)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows.head(_ROWS_ON_A_SCREEN).iter_rows():
        table.add_row(*(literal(_cell(value)) for value in row))
    yield table
    if rows.height > _ROWS_ON_A_SCREEN:
        note = f"These are {_ROWS_ON_A_SCREEN} of {rows.height:,} rows. --json and --csv print all."
        yield literal((note, "dim"))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return "null" if value is None else str(value)


def _plain(markdown: str) -> str:
    return _LINK.sub(r"\1", markdown)
