"""Collecting a table's columns from the objects that hold its rows' values."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

import polars as pl

from ctxrot_pipeline.core.tables import Columns
from ctxrot_pipeline.core.times import as_utc

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class ColumnBuffer:
    """A row is a dict, and one object of each of `kinds` whose slots fill the other columns.

    Every dict has the same keys in the same order, and every object fills at least two columns.
    """

    def __init__(self, columns: Columns, *kinds: Any) -> None:
        self._columns, self._kinds = columns, kinds
        self._names: list[str] = []
        self._getters: list[attrgetter[tuple[Any, ...]]] = []
        # Row after row, so that no Python loop runs over single cells.
        self._cells: list[Any] = []

    def add(self, row: dict[str, Any], *holders: Any) -> None:
        if not self._names:
            self._lay_out(list(row))
        cells = self._cells
        cells += row.values()
        for place, getter in enumerate(self._getters):
            cells += getter(holders[place])

    def frame(self) -> pl.DataFrame:
        """Empties the buffer."""
        width = len(self._names)
        values = {name: self._cells[place::width] for place, name in enumerate(self._names)}
        self._cells.clear()
        return pl.DataFrame(
            [_series(name, values.pop(name, []), kind) for name, kind in self._columns.items()]
        )

    def _lay_out(self, keys: list[str]) -> None:
        self._names = keys
        for kind in self._kinds:
            own = [n for n in kind.__slots__ if n in self._columns and n not in self._names]
            self._names += own
            self._getters.append(attrgetter(*own))


def _series(name: str, values: list[Any], kind: Any) -> pl.Series:
    if kind == pl.Datetime:
        # Polars takes several times as long over datetime objects.
        counts = [each and (as_utc(each) - _EPOCH) // _MICROSECOND for each in values]
        return pl.Series(name, counts, pl.Int64).cast(kind)
    return pl.Series(name, values, kind)
