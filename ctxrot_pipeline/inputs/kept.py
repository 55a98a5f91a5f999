"""Copies of sources, which go on being read after the sources are deleted, until they expire.

Each copy has a record beside it, so that a crash or a damaged file costs that one copy at most.
"""

import hashlib
import os
import shutil
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO

import msgspec
import xxhash
from msgspec.structs import replace

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.files import (
    PRIVATE_FILE,
    make_private,
    remove,
    replacing,
    write_atomically,
)
from ctxrot_pipeline.core.problems import Code, Location, Problem
from ctxrot_pipeline.core.unpacking import is_compressed, path_text, up_to
from ctxrot_pipeline.inputs.archives import is_zip
from ctxrot_pipeline.inputs.copies import InputRoots, Source, copy_in
from ctxrot_pipeline.inputs.pieces import plain_file
from ctxrot_pipeline.inputs.sqlite import is_plain_database, read_database
from ctxrot_pipeline.inputs.stamps import stamp_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    format_version: int


class _Record(_Versioned):
    source: str
    modified: datetime
    expires: datetime
    # Of the source: to see that it has changed, and to know it again under another name.
    stamp: tuple[int, ...]
    checksum: str | None


def renew_copies(
    folder: Path, present: Sequence[Source], inputs: InputRoots, keep: timedelta | None
) -> list[Source | Problem]:
    """Removes expired copies. Returns the copies of deleted files, unless `keep` is None."""
    if not folder.is_dir():
        return []
    make_private(folder)
    now = datetime.now(UTC)
    records, damaged = {}, []
    for path in sorted(folder.glob("*.json")):
        record = _record_at(path)
        if record is None:
            if keep is not None and _modified(stamp_of(path)) + keep <= now:
                path.unlink()
            elif keep is not None:
                damaged.append(_damaged(path))
            continue
        is_ours = keep is not None and record.source in inputs
        if keep is not None and is_ours and record.expires != record.modified + keep:
            _write(folder, record := replace(record, expires=record.modified + keep))
        if record.expires <= now:
            path.unlink()
        elif is_ours:
            records[record.source] = record
    deleted, moved = _absent(folder, records, present)
    for name in moved:
        _record_path(folder, name).unlink()
    _drop_unrecorded(folder)
    return [*deleted, *damaged]


def copies_of_deleted(folder: Path, present: Sequence[Source], inputs: InputRoots) -> list[Source]:
    """The copies of these inputs' deleted files. Nothing is written or removed."""
    now = datetime.now(UTC)
    found = filter(None, map(_record_at, folder.glob("*.json")))
    records = {each.source: each for each in found if each.source in inputs and each.expires > now}
    return _absent(folder, records, present)[0]


def _absent(
    folder: Path, records: dict[str, _Record], present: Sequence[Source]
) -> tuple[list[Source], set[str]]:
    """The copies of the files that were deleted, and the names of those that only moved."""
    gone = sorted(records.keys() - {each.name for each in present})
    unknown = [each for each in present if each.name not in records]
    moved = set(_moved([records[name] for name in gone], unknown))
    return [Source(copy_in(folder, name), name) for name in gone if name not in moved], moved


def keep_copies(folder: Path, sources: Iterable[Source], keep: timedelta) -> None:
    """Copies each source that is new or has changed, unless its copy would have expired."""
    make_private(folder)
    for source in sources:
        stamp = stamp_of(source.path)
        if source.path.parent == folder or not stamp:
            continue
        modified, earlier = _modified(stamp), _record_at(_record_path(folder, source.name))
        target = copy_in(folder, source.name)
        is_kept = earlier and earlier.stamp == stamp and target.exists()
        if is_kept or modified + keep <= datetime.now(UTC):
            continue
        # It was deleted just now, or is a damaged store, as the report says. An older copy stays.
        with suppress(FileNotFoundError, sqlite3.DatabaseError):
            checksum = _copy(source.path, target)
            record = _Record(
                FORMAT_VERSION, source.name, modified, modified + keep, stamp, checksum
            )
            _write(folder, record)


def _copy(source: Path, target: Path) -> str | None:
    """Returns the source's checksum, unless it is a database."""
    with replacing(target, PRIVATE_FILE) as draft:
        if is_plain_database(source):
            read_database(source, lambda db: _back_up(db, draft.name))
            return None
        _compress(source, draft)
        return _checksum(source)


def _back_up(db: sqlite3.Connection, draft: str) -> None:
    """Copies a database uncompressed, since a packed one must be read into memory whole."""
    with closing(sqlite3.connect(draft)) as copy:
        db.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")


def _compress(source: Path, draft: IO[bytes]) -> None:
    with source.open("rb") as file:
        stream = up_to(file, os.fstat(file.fileno()).st_size)
        is_packed = is_compressed(stream.peek()) or is_zip(stream.peek())
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        with nullcontext(draft) if is_packed else zstd.open(draft, "wb", options=options) as copy:
            shutil.copyfileobj(stream, copy)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        stream = up_to(file, os.fstat(file.fileno()).st_size)
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


def _moved(gone: Sequence[_Record], unknown: Sequence[Source]) -> Iterator[str]:
    """The names of files that were only renamed or compressed, and would otherwise count twice."""
    if not gone:
        return
    by_name, by_size = {plain_file(each.source): each for each in gone}, defaultdict(list)
    for record in gone:
        by_size[record.stamp[:1]].append(record)
    for source in unknown:
        if namesake := by_name.get(plain_file(source.name)):
            yield namesake.source
        elif alike := by_size.get(stamp_of(source.path)[:1]):
            with suppress(OSError):
                if not is_plain_database(source.path):
                    checksum = _checksum(source.path)
                    yield from (each.source for each in alike if each.checksum == checksum)


def _modified(stamp: tuple[int, ...]) -> datetime:
    """A file dated in the future would never expire."""
    now = datetime.now(UTC)
    return datetime.fromtimestamp(min(max(stamp[2::4], default=0) / 1e9, now.timestamp()), UTC)


def _record_path(folder: Path, name: str) -> Path:
    return copy_in(folder, name).with_suffix(".json")


def _record_at(path: Path) -> _Record | None:
    with suppress(OSError, msgspec.DecodeError):
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
            raise UsageError(f"The copies in {path_text(path.parent)} need a later release.")
        return msgspec.json.decode(data, type=_Record)
    return None


def _write(folder: Path, record: _Record) -> None:
    write_atomically(_record_path(folder, record.source), msgspec.json.encode(record), PRIVATE_FILE)


def _drop_unrecorded(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()}
    for name in names:
        if not name.endswith(".json") and f"{name}.json" not in names:
            remove(folder / name)


def _damaged(path: Path) -> Problem:
    message = "The record of a kept copy is damaged, so the copy is left out."
    return Problem(Location(path_text(path)), Code.UNREADABLE_FILE, message)
