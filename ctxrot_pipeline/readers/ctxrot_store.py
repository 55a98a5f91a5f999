"""ctxrot's SQLite stores, handed on as one record a session in the shape of its native export."""

import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ctxrot_pipeline.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.readers import ctxrot_native
from ctxrot_pipeline.readers.base import RecordReader
from ctxrot_pipeline.readers.dspy_calls import STORE_RANK
from ctxrot_pipeline.sources.files import path_text
from ctxrot_pipeline.sources.json_values import Record
from ctxrot_pipeline.sources.sqlite import read_database

FORMAT = "ctxrot-store"
LAST_ROWID = 2**63 - 1

_TABLES = {"sessions", "lm_calls", "tool_calls"}
_ORPHANS = """
    SELECT DISTINCT session_id AS id FROM lm_calls
    WHERE session_id NOT IN (SELECT id FROM sessions WHERE id IS NOT NULL) ORDER BY 1
"""


def is_store(path: Path) -> bool:
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return read_database(path, lambda db: {row[0] for row in db.execute(query)} >= _TABLES)


def session_rowids(path: Path) -> list[int]:
    query = "SELECT rowid FROM sessions ORDER BY rowid"
    return read_database(path, lambda db: [row[0] for row in db.execute(query)])


def read_store(path: Path, first_rowid: int = 0, last_rowid: int = LAST_ROWID) -> list[Record]:
    """The sessions in this range of rows. The last range also takes calls without a session."""
    file = path_text(path)
    return read_database(path, lambda db: list(_records(db, file, first_rowid, last_rowid)))


def damaged(location: Location, error: sqlite3.Error) -> Problem:
    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
        return Problem(location, Code.UNREADABLE_FILE, "Another program keeps the store locked.")
    return Problem(location, Code.DAMAGED_STORE, f"SQLite can't read this part: {error}.")


def _records(db: sqlite3.Connection, file: str, first: int, last: int) -> Iterator[Record]:
    query = "SELECT * FROM sessions WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
    try:
        for row in db.execute(query, (first, last)):
            yield _record(db, file, dict(row))
        for row in db.execute(_ORPHANS) if last == LAST_ROWID else ():
            record = _record(db, file, dict(row))
            message = "These calls have no row in sessions, so their agent and outcome are unknown."
            record.problems.append(
                Problem(record.location, Code.MISSING_FIELD, message, Severity.WARNING)
            )
            yield record
    except sqlite3.DatabaseError as error:
        yield Record.failure(damaged(Location(file), error))


def _record(db: sqlite3.Connection, file: str, session: dict[str, Any]) -> Record:
    location = Location(file).child("sessions", str(session.get("id")))

    def rows(table: str, order: str) -> list[dict[str, Any]]:
        query = f"SELECT * FROM {table} WHERE session_id = ? ORDER BY {order}, rowid"
        return [dict(row) for row in db.execute(query, (session.get("id"),))]

    try:
        calls, tools = rows("lm_calls", "seq"), rows("tool_calls", "after_seq")
    except sqlite3.DatabaseError as error:
        return Record.failure(damaged(location, error))
    return Record(location, {"session": session, "lm_calls": calls, "tool_calls": tools})


READER = RecordReader(
    FORMAT,
    ctxrot_native.READER.recognises,
    partial(ctxrot_native.read_rows, format_name=FORMAT, rank=STORE_RANK),
)
