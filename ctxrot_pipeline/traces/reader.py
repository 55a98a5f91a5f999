"""What a reader is. `formats/registry.py` lists the built-in ones."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.traces.model import Session
from ctxrot_pipeline.traces.parsing.fields import Fields


class UnusableRecordError(Exception):
    """No session can be made of the record. The message is the reason, as a clause."""


@dataclass(frozen=True)
class RecordReader:
    """For formats in which one record is one session."""

    format: str
    recognises: Callable[[Any], bool]
    read: Callable[[Fields], Session]
    plugin_group: ClassVar = "readers"


@dataclass(frozen=True)
class TranscriptReader:
    """For formats in which a session spans the records of a file.

    It calls `leave_out` on each record that it can't use, and gives each session the number of
    `records` that went into it.
    """

    format: str
    recognises: Callable[[Any], bool]
    read: Callable[[Iterable[Fields], Limits], Iterator[Session]]
    plugin_group: ClassVar = "readers"


Reader = RecordReader | TranscriptReader


@dataclass(frozen=True)
class Database:
    """Another program's SQLite file, which holds the records of one of its export formats."""

    reader: Reader
    # It is recognised by these, and no table is read that `record` doesn't name.
    tables: set[str]
    ids_query: str
    record: Callable[[sqlite3.Connection, str], Any]
    # Its other tables that hold something of a session, but nothing that we would count.
    known_tables: frozenset[str] = frozenset()
