"""Finding single sessions in any input, for the commands that don't read a whole fleet."""

import shutil
import sqlite3
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.problems import Location, Problem, Severity, nothing_readable
from ctxrot_pipeline.core.times import is_within, parse_time
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.copies import Source
from ctxrot_pipeline.inputs.files import find_files, require_paths
from ctxrot_pipeline.inputs.mirror import mirrored
from ctxrot_pipeline.inputs.pieces import Piece, follow_claims, missing_files
from ctxrot_pipeline.inputs.sqlite import is_plain_database
from ctxrot_pipeline.inputs.stamps import stamp_of
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import Part, StoreRange, parts_of
from ctxrot_pipeline.traces.formats.ctxrot import store as ctxrot_store
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import STORE_RANK
from ctxrot_pipeline.traces.formats.ctxrot.native import precedence
from ctxrot_pipeline.traces.model import Session, key_of_id

_UNDATED = datetime.min.replace(tzinfo=UTC)
_STATE_NAMES = {
    "completed": ("completed", "goal_reached", "Submitted"),
    "errored": ("errored", "error"),
}
_MATCHES_NAMED = 4


@dataclass(frozen=True)
class Entry:
    key: str
    session_id: str
    started_at: datetime | None
    terminal_state: str | None
    calls: int
    precedence: tuple[int, int]
    location: Location
    part: Part
    piece: Piece | None = None
    # The name of the source, where the part's file is a copy of it.
    source: str | None = None


class SessionIndex:
    """The input's sessions, each once and the oldest first, without their text."""

    def __init__(
        self,
        config: RunConfig,
        exclude: Sequence[Path] = (),
        parts_to_read: Callable[[Source], Iterable[Part] | None] = lambda source: None,
    ) -> None:
        """Where `parts_to_read` gives None, it is all of the source."""
        self._parts_to_read = parts_to_read
        self._local = [path for path in config.inputs if not url_of(path)]
        require_paths(self._local)
        self._mirror = None if len(self._local) == len(config.inputs) else _passing_folder(self)
        self._config, self._inputs = config, config.inputs
        self._exclude = [*exclude, *filter(None, [config.config_file])]
        self._pieces: dict[str, list[Entry]] = {}
        self._files: dict[Source, tuple[object, list[Entry]]] = {}
        self._reader = PartReader(config)
        self.entries: list[Entry] = []
        self.refresh()

    @property
    def problems(self) -> list[Problem]:
        return self._reader.problems

    @property
    def errors(self) -> list[Problem]:
        return [p for p in dict.fromkeys(self._reader.problems) if p.severity is Severity.ERROR]

    def refresh(self) -> None:
        """Read again only the files that changed."""
        best: dict[str, Entry] = {}
        self._reader = PartReader(self._config)
        local = find_files(self._local, self._exclude)
        sources = [Source.at(each) if isinstance(each, Path) else each for each in local]
        sources += mirrored(self._inputs, self._mirror) if self._mirror else []
        for found in sources:
            if isinstance(found, Problem):
                list(self._reader.sessions(found))
                continue
            version = stamp_of(found.path)
            if found not in self._files or self._files[found][0] != version:
                self._files[found] = version, list(self._entries(found))
            for entry in self._files[found][1]:
                identity = entry.piece.digest if entry.piece else entry.key
                # As in a run's ledger, a tie goes to the last file by name, and its last record.
                rivals = (entry, best.get(identity, entry))
                best[identity] = max(rivals, key=lambda e: (e.precedence, e.location.file))
        self._pieces = _by_session(list(best.values()))
        wholes = (replace(p[0], calls=sum(e.calls for e in p)) for p in self._pieces.values())
        self.entries = sorted(wholes, key=lambda entry: entry.started_at or _UNDATED)

    def require_sessions(self) -> None:
        if not self.entries:
            raise UsageError(nothing_readable(map(path_text, self._inputs), self._reader.problems))

    def find(self, wanted: str | None) -> Entry:
        """By id, by a unique start of one, or by `session_key`. The latest if none is given."""
        self.require_sessions()
        if wanted is None:
            return self.entries[-1]
        matches = [entry for entry in self.entries if wanted in (entry.session_id, entry.key)] or [
            entry for entry in self.entries if wanted and entry.session_id.startswith(wanted)
        ]
        if len(matches) == 1:
            return matches[0]
        if not matches:
            where = ", ".join(map(path_text, self._inputs))
            raise UsageError(f"No session in {where} has an id that starts with {wanted!r}.")
        share_an_id = len({entry.session_id for entry in matches}) < len(matches)
        names = [entry.key if share_an_id else entry.session_id for entry in matches]
        listed = ", ".join(names[:_MATCHES_NAMED] + ["..."] * (len(names) > _MATCHES_NAMED))
        raise UsageError(f"{wanted!r} matches {len(matches)} sessions; give one of {listed}.")

    def matching(
        self, since: datetime | None, until: datetime | None, state: str | None
    ) -> list[Entry]:
        """`state` is "completed" or "errored"."""
        if self.problems:
            self.require_sessions()
        return [
            entry
            for entry in self.entries
            if is_within(entry.started_at, since, until)
            and (state is None or entry.terminal_state in _STATE_NAMES[state])
        ]

    def sessions(self, entries: Iterable[Entry]) -> Iterator[Session]:
        """Their pieces one at a time, reading each part of the input once."""
        by_part: dict[tuple[Part, str | None], dict[tuple[Location, str], Entry]] = defaultdict(
            dict
        )
        for entry in (piece for whole in entries for piece in self._pieces[whole.key]):
            by_part[entry.part, entry.source][entry.location, entry.session_id] = entry
        for (part, name), wanted in by_part.items():
            for session in self._reader.sessions(part, name):
                if found := wanted.pop((session.location, session.session_id), None):
                    session.key, session.piece = found.key, found.piece
                    yield session
                    if not wanted:
                        break

    def names_missing_files(self) -> bool:
        """Whether a session says that it goes on in a file that was not read."""
        entries = (entry for _, own in self._files.values() for entry in own)
        return bool(missing_files([(e.location.file, e.piece) for e in entries if e.piece]))

    def pieces(self, entry: Entry) -> list[Session]:
        if sessions := list(self.sessions([entry])):
            return sessions
        raise UsageError(nothing_readable([entry.location.file], self._reader.problems))

    def _entries(self, source: Source) -> Iterator[Entry]:
        path, name = source.path, source.name
        # Whatever is wrong with a store, reading it in full will report.
        with suppress(sqlite3.Error, OSError):
            if is_plain_database(path):
                yield from _store_entries(path, name=name)
                return
        if (parts := self._parts_to_read(source)) is None:
            parts = [part for part, _ in parts_of(path, self._config)]
        for part in parts:
            for session in self._reader.sessions(part, name):
                yield Entry(
                    session.key,
                    session.session_id,
                    session.started_at,
                    session.terminal_state,
                    len(session.steps),
                    session.precedence,
                    session.location,
                    part,
                    session.piece,
                    name,
                )


def _passing_folder(owner: object) -> Path:
    """It is private, and goes when its owner does."""
    folder = Path(tempfile.mkdtemp())
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder


def _by_session(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Each session's pieces. The one that describes it comes first, and alone has order 0."""
    sessions = {entry.key: [entry] for entry in entries if entry.piece is None}
    parts = [(entry, entry.piece) for entry in entries if entry.piece]
    placed = follow_claims([(entry.location.file, piece) for entry, piece in parts])
    ranked = sorted(
        zip(parts, placed, strict=True), key=lambda p: (p[1].order, p[0][0].started_at or _UNDATED)
    )
    for (entry, _), piece in ranked:
        others = sessions.setdefault(piece.key, [])
        piece = replace(piece, order=max(piece.order, 1) if others else 0)
        others.append(replace(entry, key=piece.key, piece=piece))
    return sessions


def store_session(path: Path, session_id: str) -> Session:
    """By its whole id, without listing the store."""
    reader = PartReader(RunConfig())
    for entry in _store_entries(path, session_id or ""):
        for session in reader.sessions(entry.part):
            return session
        raise UsageError(nothing_readable([entry.location.file], reader.problems))
    raise UsageError(f"No session in {path_text(path)} has the id {session_id!r}.")


def store_parts(path: Path, session_ids: Iterable[str]) -> list[Part]:
    """Nothing where the file is no store that can be opened as it lies."""
    with suppress(sqlite3.Error, OSError):
        if is_plain_database(path):
            return [entry.part for each in session_ids for entry in _store_entries(path, each)]
    return []


def _store_entries(
    path: Path, session_id: str | None = None, name: str | None = None
) -> list[Entry]:
    return [
        Entry(
            key_of_id(str(row["id"])),
            str(row["id"]),
            parse_time(row["started_at"]),
            row["terminal_state"],
            row["calls"],
            precedence(STORE_RANK, row["calls"], row["terminal_state"]),
            Location(name or path_text(path)).child("sessions", str(row["id"])),
            StoreRange(path, row["rowid"], row["rowid"]),
            source=name,
        )
        for row in ctxrot_store.session_heads(path, session_id)
    ]
