"""Collecting a table's columns from the objects that hold its rows' values."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from operator import attrgetter, itemgetter
from typing import Any

import polars as pl

from ctxrot_pipeline.core.tables import Columns
from ctxrot_pipeline.core.times import as_utc

# Rows wait as objects until there are this many, and these may hold whole records of a trace.
_ROWS_AT_ONCE = 256
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class ColumnBuffer:
    """A row is a dict, and one object of each of `kinds` whose slots fill the other columns."""

    def __init__(self, columns: Columns, *kinds: Any) -> None:
        self._columns, self._waiting = columns, list[tuple[Any, ...]]()
        self._holder = {
            name: place for place, kind in enumerate(kinds, start=1) for name in kind.__slots__
        }
        self._values: dict[str, list[Any]] = defaultdict(list)

    def add(self, *row: Any) -> None:
        self._waiting.append(row)
        if len(self._waiting) == _ROWS_AT_ONCE:
            self._take_apart()

    def frame(self) -> pl.DataFrame:
        """Empties the buffer."""
        self._take_apart()
        return pl.DataFrame(
            [
                _series(name, self._values.pop(name, []), kind)
                for name, kind in self._columns.items()
            ]
        )

    def _take_apart(self) -> None:
        """Column by column, which keeps the loop over the rows out of Python."""
        parts = list(zip(*self._waiting, strict=True))
        for name in self._columns if parts else ():
            if name in parts[0][0]:
                self._values[name] += map(itemgetter(name), parts[0])
            else:
                self._values[name] += map(attrgetter(name), parts[self._holder[name]])
        self._waiting.clear()


def _series(name: str, values: list[Any], kind: Any) -> pl.Series:
    if kind == pl.Datetime:
        # Polars takes several times as long over datetime objects.
        counts = [each and (as_utc(each) - _EPOCH) // _MICROSECOND for each in values]
        return pl.Series(name, counts, pl.Int64).cast(kind)
    return pl.Series(name, values, kind)
