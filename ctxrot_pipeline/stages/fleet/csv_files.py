"""A table as CSV that a spreadsheet won't run."""

from pathlib import Path
from typing import IO

import polars as pl

from ctxrot_pipeline.core.display import printable

_STARTS_A_FORMULA = r"^\s*[=+\-@＝＋－＠]"  # noqa: RUF001 - spreadsheets take the wide forms too
# Some spreadsheets split a row at semicolons, whatever its quotes.
_FORMULA_WITHIN = r";(\s*[=+\-@])"
_ACTIVE = r"[\p{Cc}\u{2028}\u{2029}\u{202a}-\u{202e}\u{2066}-\u{2069}]"


def write_csv(table: pl.LazyFrame, target: Path | IO[bytes]) -> None:
    records = pl.selectors.list(pl.selectors.struct())
    table = table.with_columns(records.list.eval(pl.element().struct.json_encode()))
    lists = pl.selectors.list()
    flat = table.with_columns(lists.cast(pl.List(pl.String)).list.join(" | "))
    inert = pl.col(pl.String).map_batches(_inert, pl.String, is_elementwise=True)
    flat.with_columns(inert).sink_csv(target)


def _inert(column: pl.Series) -> pl.Series:
    active = column.filter(column.str.contains(_ACTIVE)).unique()
    column = column.replace({text: printable(text) for text in active})
    return column.str.replace(f"({_STARTS_A_FORMULA})", "'${1}").str.replace_all(
        _FORMULA_WITHIN, ";'${1}"
    )
