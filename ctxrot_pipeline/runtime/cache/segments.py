"""A stage's tables, kept by the unit of work that each row came from.

A unit is a number that changes whenever its input does. A job writes its units as one segment, a
folder of Parquet files with their checksums. Rows of units that are no longer wanted are passed
over until they are half of a segment, which is then written again without them.
"""

import io
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Self

import msgspec
import polars as pl
import xxhash

from ctxrot_pipeline.config import MEGABYTE
from ctxrot_pipeline.core.files import PRIVATE_FILE, PRIVATE_FOLDER
from ctxrot_pipeline.core.tables import collected, scan_files
from ctxrot_pipeline.runtime.cache.memo import sealed, unsealed
from ctxrot_pipeline.runtime.workers import packed

UNIT = "unit"

_MANIFEST = "manifest"
_SMALL_BYTES, _MERGED_BYTES = MEGABYTE // 4, 8 * MEGABYTE
_SMALL_ONES_AT_MOST = 8


class _Manifest(msgspec.Struct):
    units: int
    # The others are good for the run that made them, and no later one.
    lasting: list[int]
    checksums: dict[str, int]


@dataclass(frozen=True)
class Segment:
    folder: Path
    files: tuple[str, ...]
    # Those in use, and how many it holds.
    units: frozenset[int]
    held: int

    def is_whole(self) -> bool:
        return len(self.units) == self.held

    def paths(self, table: str) -> list[Path]:
        return [self.folder / name for name in self.files if name.partition(".")[0] == table]

    def scan(self, table: str) -> pl.LazyFrame:
        rows = scan_files(self.paths(table))
        if self.is_whole():
            return rows
        return rows.filter(
            pl.col(UNIT).is_in(pl.Series(list(self.units), dtype=pl.UInt64).implode())
        )

    def size(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.files)


@dataclass(frozen=True)
class Cached:
    segments: tuple[Segment, ...]

    def units(self) -> set[int]:
        return {unit for segment in self.segments for unit in segment.units}

    def plus(self, segments: Iterable[Segment]) -> Self:
        return replace(self, segments=(*self.segments, *segments))

    def only(self, units: Collection[int]) -> Self:
        wanted = frozenset(units)
        shares = (replace(each, units=each.units & wanted) for each in self.segments)
        return replace(self, segments=tuple(each for each in shares if each.units))

    def divided(self, shares: Iterable[Collection[int]]) -> Iterator[Self]:
        """`only` each of them, without going through every segment for each."""
        holders = {unit: number for number, each in enumerate(self.segments) for unit in each.units}
        for units in shares:
            own = sorted({holders[unit] for unit in units})
            yield replace(self, segments=tuple(self.segments[n] for n in own)).only(units)

    def scan(self, table: str) -> pl.LazyFrame:
        """Whole segments share a scan, which is far cheaper than one for each."""
        scans: list[pl.LazyFrame] = []
        for is_whole, segments in groupby(self.segments, Segment.is_whole):
            if is_whole:
                scans.append(scan_files([path for each in segments for path in each.paths(table)]))
            else:
                scans += (each.scan(table) for each in segments)
        return pl.concat(scans)


class SegmentWriter:
    """Without its manifest, which comes last, a segment counts for nothing."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / uuid.uuid4().hex
        self._folder.mkdir(PRIVATE_FOLDER)
        self._checksums: dict[str, int] = {}

    def add(self, table: str, rows: pl.DataFrame) -> None:
        """The rows have a `unit`. A table may come in instalments."""
        name, buffer = f"{table}.{len(self._checksums)}.parquet", io.BytesIO()
        rows.write_parquet(buffer, compression="lz4", statistics=False)
        self._write(name, buffer.getbuffer())
        self._checksums[name] = xxhash.xxh3_64_intdigest(buffer.getbuffer())

    def finish(self, units: Collection[int], fleeting: Collection[int] = ()) -> Segment:
        lasting = [unit for unit in units if unit not in fleeting]
        self._write(_MANIFEST, sealed(_Manifest(len(units), lasting, self._checksums)))
        return Segment(self._folder, tuple(self._checksums), frozenset(units), len(units))

    def _write(self, name: str, data: bytes | memoryview) -> None:
        path = self._folder / name
        path.touch(PRIVATE_FILE)
        path.write_bytes(data)


def reusable(cache: Path, wanted: Collection[int]) -> Cached:
    """What the cache has of these units. All else in it is cleared away."""
    missing, kept = set(wanted), []
    for folder in sorted(cache.iterdir()):
        if segment := _opened(folder, missing):
            missing -= segment.units
            kept.append(segment)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    small = [each for each in kept if each.size() < _SMALL_BYTES]
    untidy = {each.folder: each for each in kept if 2 * len(each.units) <= each.held}
    if len(small) > _SMALL_ONES_AT_MOST:
        untidy |= {each.folder: each for each in small}
    groups = packed(((each, each.size()) for each in untidy.values()), _MERGED_BYTES)
    merged = [_merged(cache, group) for group in groups]
    return Cached((*(each for each in kept if each.folder not in untidy), *merged))


def _opened(folder: Path, wanted: set[int]) -> Segment | None:
    manifest = unsealed(folder / _MANIFEST, _Manifest)
    lasting = set(manifest.lasting if manifest else ())
    if manifest and (units := lasting & wanted):
        with suppress(OSError):
            if all(
                xxhash.xxh3_64_intdigest((folder / name).read_bytes()) == checksum
                for name, checksum in manifest.checksums.items()
            ):
                return Segment(folder, tuple(manifest.checksums), frozenset(units), manifest.units)
    return None


def _merged(cache: Path, segments: Sequence[Segment]) -> Segment:
    parts, writer = Cached(tuple(segments)), SegmentWriter(cache)
    for table in dict.fromkeys(name.partition(".")[0] for name in segments[0].files):
        writer.add(table, collected(parts.scan(table)))
    merged = writer.finish(parts.units())
    for each in segments:
        shutil.rmtree(each.folder, ignore_errors=True)
    return merged


@dataclass(frozen=True)
class Work:
    """What a stage found in its cache, and the batches that it still has to do."""

    done: Cached
    jobs: list[Callable[[], Segment]]
