"""Reading a SQLite file without changing it or its folder, even while it is being written."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from ctxrot_pipeline.sources.files import SQLITE_MAGIC, open_unpacked

Result = TypeVar("Result")
Query = Callable[[sqlite3.Connection], Result]

_LOCK_WAIT_SECONDS = 10
_JOURNALS = ("-wal", "-journal")
# SQLite needs to write to recover a journal, or to index a write-ahead log that has no index.
_NEEDS_WRITE_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_WRITE_VERSION_OFFSET = 18
_WAL_VERSION = b"\2"


def read_database(path: Path, query: Query[Result]) -> Result:
    """Run `query` on one consistent snapshot. It may be run more than once."""
    path = path.resolve()
    with path.open("rb") as file:
        header = file.read(_WRITE_VERSION_OFFSET + 1)
    if not header.startswith(SQLITE_MAGIC):
        return _read_copy(path, query)
    if header.endswith(_WAL_VERSION) and not _sidecar(path, "-wal").exists():
        # Nobody has it open, and even a read-only connection would leave a log and an index
        # behind. Read without locks, and trust the result only if no writer came meanwhile.
        before = _version(path)
        with suppress(sqlite3.DatabaseError):
            result = _read(path, "immutable=1", query)
            if _version(path) == before:
                return result
        if _version(path) == before:
            return _read_copy(path, query)
    try:
        return _read(path, "mode=ro", query)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in _NEEDS_WRITE_ACCESS:
            raise
    return _read_copy(path, query)


def _read(path: Path, options: str, query: Query[Result]) -> Result:
    uri = f"{path.as_uri()}?{options}"
    with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS)) as connection:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")
        # Despite its name this writes nothing: it lets a cut-off file give up its whole pages.
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
        return query(connection)


def _read_copy(path: Path, query: Query[Result]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "store.db")
        with open_unpacked(path) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        for suffix in _JOURNALS:
            with suppress(FileNotFoundError):
                shutil.copyfile(_sidecar(path, suffix), _sidecar(copy, suffix))
        return _read(copy, "mode=rw", query)


def _sidecar(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
