"""The records of another program's database, a few at a time, and its tables that we don't know."""

import re
import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ctxrot_pipeline.core.problems import Code, Location, Problem, Severity, describe
from ctxrot_pipeline.inputs.json_values import Record
from ctxrot_pipeline.inputs.sqlite import read_database, tables_in
from ctxrot_pipeline.traces.reader import Database

_RECORDS_AT_ONCE = 50
_COUNT_COLUMN = re.compile(r"(input|output|prompt|completion)_tokens|tokens_(input|output)")
_OWNER_COLUMNS = {"session_id", "message_id", "trace_id"}
_CONTENT_COLUMNS = {"data", "content", "text", "payload", "arguments"}


def database_records(
    source: Path | bytes, kind: Database, file: Location, taken: set[str]
) -> Iterator[Record]:
    """`taken` has the ids that were read from the file's other tables, and gains these."""

    def records(ids: list[str], db: sqlite3.Connection) -> list[Record]:
        return [Record(file.child(each), kind.record(db, each)) for each in ids]

    ids = read_database(source, lambda db: [str(row[0]) for row in db.execute(kind.ids_query)])
    ids = [each for each in ids if each not in taken]
    taken.update(ids)
    for start in range(0, len(ids), _RECORDS_AT_ONCE):
        yield from read_database(source, partial(records, ids[start : start + _RECORDS_AT_ONCE]))


def unknown_tables(source: Path | bytes, kinds: list[Database], file: Location) -> list[Problem]:
    """A table is judged by the names of its columns, since its rows may hold credentials."""
    known = {name for kind in kinds for name in (*kind.tables, *kind.known_tables)}

    def holds_traces(db: sqlite3.Connection, table: str) -> bool:
        columns = {row[0] for row in db.execute("SELECT name FROM pragma_table_info(?)", [table])}
        has_content = columns & _OWNER_COLUMNS and columns & _CONTENT_COLUMNS
        if not has_content and not any(map(_COUNT_COLUMN.fullmatch, columns)):
            return False
        quoted = table.replace('"', '""')
        return db.execute(f'SELECT 1 FROM "{quoted}" LIMIT 1').fetchone() is not None

    def found(db: sqlite3.Connection) -> list[str]:
        # A virtual table, such as a search index, may need a module that this SQLite lacks.
        virtual = {
            row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE rootpage = 0")
        }
        return [name for name in sorted(tables_in(db) - known - virtual) if holds_traces(db, name)]

    messages = (
        f"The unknown table {describe(table)} holds usage or messages, which no figure includes."
        for table in read_database(source, found)
    )
    return [Problem(file, Code.UNKNOWN_RECORD, message, Severity.WARNING) for message in messages]
