"""The records of another program's database, a few at a time."""

import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.inputs.json_values import Record
from ctxrot_pipeline.inputs.sqlite import read_database
from ctxrot_pipeline.traces.reader import Database

_RECORDS_AT_ONCE = 50


def database_records(source: Path | bytes, kind: Database, file: Location) -> Iterator[Record]:
    def records(ids: list[str], db: sqlite3.Connection) -> list[Record]:
        return [Record(file.child(each), kind.record(db, each)) for each in ids]

    ids = read_database(source, lambda db: [str(row[0]) for row in db.execute(kind.ids_query)])
    for start in range(0, len(ids), _RECORDS_AT_ONCE):
        yield from read_database(source, partial(records, ids[start : start + _RECORDS_AT_ONCE]))
