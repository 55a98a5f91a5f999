"""Reading one part of the input into sessions, and accounting for every record on the way."""

import io
import itertools
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.plugins import failure, plugins
from ctxrot_pipeline.core.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.core.unpacking import BUFFER_BYTES, READ_ERRORS, path_text
from ctxrot_pipeline.inputs import files
from ctxrot_pipeline.inputs.contents import contents, missing_log
from ctxrot_pipeline.inputs.json_records import (
    JSON_SUFFIXES,
    in_groups,
    read_lines,
    read_records,
    starts_like_json,
)
from ctxrot_pipeline.inputs.json_values import Record
from ctxrot_pipeline.inputs.line_ranges import LineRange
from ctxrot_pipeline.inputs.sqlite import LAST_ROWID, lacks_its_log, read_database, tables_in
from ctxrot_pipeline.stages.read.databases import database_records, unknown_tables
from ctxrot_pipeline.stages.read.plan import Part, StoreRange
from ctxrot_pipeline.stages.read.problem_log import ProblemLog
from ctxrot_pipeline.traces.formats.ctxrot import store as ctxrot_store
from ctxrot_pipeline.traces.formats.opentraces import reader as opentraces
from ctxrot_pipeline.traces.formats.registry import DATABASES, reader_for
from ctxrot_pipeline.traces.model import Session, session_key
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.reader import (
    Reader,
    RecordReader,
    TranscriptReader,
    UnusableRecordError,
)
from ctxrot_pipeline.traces.store import layout
from ctxrot_pipeline.traces.validation.records import check_for_run

_KEY = re.compile("[0-9a-f]{16}")
_STORE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# A file is of another kind if none of this many records at its start is recognised.
_RECORDS_TO_RECOGNISE = 1000
# A transcript may start with lines that say nothing of their format; but they may be large.
_UNRECOGNISED_KEPT = 50
_LINES_TO_CONFIRM_A_TRANSCRIPT = 5


class PartReader:
    def __init__(self, config: RunConfig) -> None:
        self.limits, self._added = config.limits, plugins("readers", config.plugins)
        self._log = ProblemLog()
        self.rejected = 0
        # Accepted records that are in no session, such as a transcript's bookkeeping lines.
        self.sessionless = 0

    @property
    def problems(self) -> list[Problem]:
        return list(self._log)

    def sessions(self, part: Part, name: str | None = None) -> Iterator[Session]:
        """If the part's file is a copy, give the original's `name` for problems to show."""
        if isinstance(part, Problem):
            self._log.add([part])
            return
        with self._reporting(location := Location(name or path_text(part.path))):
            if isinstance(part, StoreRange):
                yield from self._store(part.path, location, part.first_rowid, part.last_rowid)
            elif isinstance(part, LineRange):
                with files.open_range(part.path, part.start, part.end) as stream:
                    lines = read_lines(stream, location.file, self.limits, part.first_line)
                    yield from self._each(lines)
            else:
                yield from self._whole_file(part.path, location.file)

    @contextmanager
    def _reporting(self, location: Location) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self._log.add([ctxrot_store.damaged(location, error)])
        except READ_ERRORS as error:
            self._log.add([files.unreadable(location, error)])

    def _whole_file(self, path: Path, file: str) -> Iterator[Session]:
        for name, content in contents(path, self.limits, file):
            with self._reporting(place := Location(name)):
                if isinstance(content, Problem):
                    self._log.add([content])
                elif isinstance(content, Path | bytes):
                    yield from self._database(content, place)
                else:
                    yield from self._text_file(
                        files.as_utf8(content), files.kind_suffix(name), place
                    )

    def _database(self, source: Path | bytes, location: Location) -> Iterator[Session]:
        tables = read_database(source, tables_in)
        # A database that was upgraded holds the tables of both versions.
        kinds = [each for each in DATABASES if each.tables <= tables]
        if (
            isinstance(source, Path)
            and not tables >= layout.TABLES.keys()
            and lacks_its_log(source)
        ):
            self._log.add([missing_log(location)])
        if tables >= layout.TABLES.keys():
            yield from self._store(source, location, 0, LAST_ROWID)
        elif kinds:
            self._log.add(unknown_tables(source, kinds, location), kinds[0].reader.format)
            taken: set[str] = set()
            for kind in kinds:
                records = database_records(source, kind, location, taken)
                if isinstance(kind.reader, TranscriptReader):
                    yield from self._transcript(records, kind.reader, location)
                else:
                    yield from self._each(records, kind.reader)
        else:
            self._skip(location, "The file is a SQLite database, but holds no traces that we know.")

    def _store(
        self, source: Path | bytes, location: Location, first: int, last: int
    ) -> Iterator[Session]:
        if isinstance(source, Path) and last == LAST_ROWID and lacks_its_log(source):
            self._log.add([missing_log(location)])
        records, problems = ctxrot_store.read_store(source, location.file, first, last)
        self._log.add(problems)
        return self._each(records, ctxrot_store.READER)

    def _text_file(
        self, stream: io.BufferedReader, suffix: str, location: Location
    ) -> Iterator[Session]:
        is_blank = not (head := stream.peek()).strip()
        if is_blank and len(head) < BUFFER_BYTES:
            self._skip(location, "The file is empty.")
        elif is_blank or suffix in JSON_SUFFIXES or starts_like_json(stream):
            records = read_records(stream, location.file, self.limits)
            yield from self._json_file(records, location, is_named_json=suffix in JSON_SUFFIXES)
        elif suffix in _STORE_SUFFIXES:
            message = "The file is named like a store, but does not start as SQLite files do."
            self._log.add([Problem(location, Code.DAMAGED_STORE, message)])
        else:
            self._skip(location, "The file is neither JSON nor a SQLite store.")

    def _json_file(
        self, records: Iterator[Record], location: Location, is_named_json: bool
    ) -> Iterator[Session]:
        head, reader = _recognise(records, self._added)
        whole = itertools.chain(head, records)
        if isinstance(reader, TranscriptReader):
            yield from self._transcript(whole, reader, location)
        elif reader or (head and all(record.broken for record in head)):
            yield from self._each(whole)
        else:
            self._skip(location, "The file is JSON, but in no supported trace format.")
            broken = [record for record in head if record.broken and is_named_json]
            self._log.add(record.problems[0] for record in broken)
            self.rejected += len(broken)

    def _each(
        self, records: Iterable[Record], known: RecordReader | None = None
    ) -> Iterator[Session]:
        for group in in_groups(records):
            sessions = [session for record in group if (session := self._session(record, known))]
            self.rejected += len(group) - len(sessions)
            yield from sessions

    def _session(self, record: Record, known: RecordReader | None) -> Session | None:
        self._log.add(record.problems)
        if record.broken:
            return None
        reader = known or reader_for(record.value, self._added)
        name = reader.format if reader else ""
        invalid = check_for_run(record) if name == opentraces.FORMAT else []
        noticed: list[Problem] = []
        session = None
        try:
            if not isinstance(reader, RecordReader):
                raise UnusableRecordError("it is in no supported trace format")
            session = _checked(reader.read(Fields(record.value, record.location, noticed)))
        except Exception as error:
            noticed.append(_rejection(record.location, name, error))
        if not invalid and not noticed:
            return session
        # The schema explains a bad field better than the reader that stumbled on it.
        explained = {problem.location for problem in invalid} - {record.location}
        self._log.add(invalid)
        self._log.add((p for p in dict.fromkeys(noticed) if p.location not in explained), name)
        return session

    def _transcript(
        self, records: Iterable[Record], reader: TranscriptReader, location: Location
    ) -> Iterator[Session]:
        given = in_sessions = 0
        noticed: list[Problem] = []

        def usable() -> Iterator[Fields]:
            nonlocal given
            for record in itertools.chain.from_iterable(in_groups(records)):
                if record.problems:
                    self._log.add(record.problems)
                if record.broken:
                    self.rejected += 1
                else:
                    given += 1
                    yield Fields(record.value, record.location, noticed)

        try:
            for session in map(_checked, reader.read(usable(), self.limits)):
                in_sessions += session.records
                yield session
            left_out = sum(problem.code is Code.UNUSABLE_RECORD for problem in noticed)
        except sqlite3.Error as error:
            noticed.append(ctxrot_store.damaged(location, error))
            left_out = given - in_sessions
        except Exception as error:
            noticed.append(_rejection(location, reader.format, error))
            left_out = given - in_sessions
        self.rejected += left_out
        self.sessionless += given - in_sessions - left_out
        self._log.add(dict.fromkeys(noticed), reader.format)
        if not in_sessions and not left_out:
            message = f"The file is {reader.format} data, but holds no conversation or model call."
            self._log.add([Problem(location, Code.NO_CALLS, message, Severity.NOTE)])

    def _skip(self, location: Location, message: str) -> None:
        self._log.add([Problem(location, Code.SKIPPED_FILE, message, Severity.NOTE)])


def _recognise(
    records: Iterator[Record], added: list[Reader]
) -> tuple[list[Record], Reader | None]:
    """The file's reader, and the records that were taken to find it."""
    head: list[Record] = []
    reader = None
    for record in itertools.islice(records, _RECORDS_TO_RECOGNISE):
        head.append(record)
        if reader := reader_for(record.value, added):
            break
        if len(head) > _UNRECOGNISED_KEPT:
            record.value = None
    if isinstance(reader, TranscriptReader):
        # One stray line must not turn a file of whole sessions into a transcript.
        following = list(itertools.islice(records, _LINES_TO_CONFIRM_A_TRANSCRIPT))
        head += following
        others = (reader_for(record.value, added) for record in following)
        reader = next((other for other in others if isinstance(other, RecordReader)), reader)
    return head, reader


def _checked(session: object) -> Session:
    if not isinstance(session, Session):
        raise UnusableRecordError(f"its reader gave a {type(session).__name__}, not a Session")
    # A plug-in may give any text, but tables are shared out by the digits of their keys.
    if not _KEY.fullmatch(session.key):
        session.key = session_key(session.format, session.key)
    return session


def _rejection(location: Location, reader: str, error: Exception) -> Problem:
    if isinstance(error, UnusableRecordError):
        return Problem(location, Code.UNUSABLE_RECORD, f"The record was left out: {error}.")
    message = f"The record was left out: the reader {reader} failed with {failure(error)}."
    return Problem(location, Code.READER_FAILURE, f"{message} Please tell its authors.")
