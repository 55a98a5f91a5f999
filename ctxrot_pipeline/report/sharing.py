"""The tables in other forms: without trace text, and as CSV that a spreadsheet won't run."""

from dataclasses import fields, replace
from pathlib import Path

import polars as pl

from ctxrot_pipeline.display import printable
from ctxrot_pipeline.tables import FleetTables

_STARTS_A_FORMULA = r"^\s*[=+\-@＝＋－＠]"  # noqa: RUF001 - spreadsheets take the wide forms too
# Some spreadsheets split a row at semicolons, whatever its quotes.
_FORMULA_WITHIN = r";(\s*[=+\-@])"
_ACTIVE = r"[\p{Cc}\u{2028}\u{2029}\u{202a}-\u{202e}\u{2066}-\u{2069}]"
_MODELS_TEXT = ("report", "causes", "recommendations", "quotes", "unverified_quotes")


def without_content(tables: FleetTables) -> FleetTables:
    """Ids, and the names of agents, models, tools and tags stay."""

    def blank(table: pl.DataFrame, *names: str) -> pl.DataFrame:
        return table.with_columns(pl.lit(None, table.schema[name]).alias(name) for name in names)

    # A project is named after its path.
    numbered = pl.format("project {}", pl.col("project").rank("dense")).alias("project")
    return replace(
        tables,
        sessions=blank(tables.sessions, "working_directory").with_columns(numbered),
        projects=tables.projects.with_columns(numbered),
        findings=blank(tables.findings, "path"),
        file_accesses=blank(tables.file_accesses, "path"),
        diagnoses=blank(tables.diagnoses, *_MODELS_TEXT),
        problems=tables.problems.with_columns(
            message=pl.lit("Left out, since it may quote the trace.")
        ),
    )


def write_csv(tables: FleetTables, folder: Path) -> None:
    for each in fields(tables):
        table: pl.DataFrame = getattr(tables, each.name)
        lists = pl.col(pl.List(pl.String), pl.List(pl.Int64))
        table = table.with_columns(lists.cast(pl.List(pl.String)).list.join(" | "))
        texts = (_inert(column) for column in table.select(pl.col(pl.String)))
        table.with_columns(texts).write_csv(folder / f"{each.name}.csv")


def _inert(column: pl.Series) -> pl.Series:
    active = column.filter(column.str.contains(_ACTIVE)).unique()
    column = column.replace({text: printable(text) for text in active})
    return column.str.replace(f"({_STARTS_A_FORMULA})", "'${1}").str.replace_all(
        _FORMULA_WITHIN, ";'${1}"
    )
