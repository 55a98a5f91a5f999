"""The input as slices, each with a number that changes when its content does."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.problems import Problem
from ctxrot_pipeline.core.unpacking import READ_ERRORS, path_text
from ctxrot_pipeline.inputs.copies import Source
from ctxrot_pipeline.inputs.files import open_range
from ctxrot_pipeline.inputs.json_records import JSON_SUFFIXES
from ctxrot_pipeline.inputs.line_ranges import LineRange, checksum_of, line_ranges
from ctxrot_pipeline.inputs.stamps import Stamp, size_of, stamp_of, wait_until_settled
from ctxrot_pipeline.runtime.cache.memo import Memo, digest
from ctxrot_pipeline.stages.read.gathering import Gathered
from ctxrot_pipeline.stages.read.plan import Part, StoreRange, WholeFile, layout_of
from ctxrot_pipeline.stages.read.store_blocks import ranges_of_sessions, store_blocks

# The numbers of a `LineRange` or a `Block`, ending in its checksum.
Bounds = tuple[int, ...]

_SMALL_FILES_IN_A_BATCH = 64
_ASSUMED_COMPRESSION = 6
_JSON_ENDINGS = tuple(JSON_SUFFIXES)


@dataclass(frozen=True, slots=True)
class Slice:
    part: Part
    unit: int
    size: int
    stamp: Stamp = ()
    checksum: int | None = None
    source: Source | None = None

    @property
    def name(self) -> str | None:
        return self.source.name if self.source else None

    def is_unchanged(self) -> bool:
        """Whether what was just read is what its unit stands for."""
        if isinstance(self.part, Problem) or stamp_of(self.part.path) == self.stamp:
            return True
        if isinstance(self.part, LineRange):
            with suppress(OSError):
                return checksum_of(self.part) == self.checksum
        # A live store never rests. If this range moved on, so does its next unit.
        return isinstance(self.part, StoreRange) and self.checksum is not None


def survey(config: RunConfig, memo: Memo, sources: Sequence[Gathered]) -> list[Slice]:
    """Cuts the sources into slices, in reading order."""
    slices = []
    for found in sources:
        if isinstance(found, Problem):
            slices.append(Slice(found, digest(found), 0))
        else:
            slices += slices_of(found, config, memo)
    memo.save()
    return slices


def slice_of_session(store: Path, session_id: str) -> Slice:
    for part in ranges_of_sessions(store, [session_id]):
        return Slice(part, digest(session_id), 0, stamp_of(store), source=Source.at(store))
    raise UsageError(f"No session in {path_text(store)} has the id {session_id!r}.")


def slices_of(source: Source, config: RunConfig, memo: Memo | None = None) -> list[Slice]:
    """Cuts one file. With a `memo`, a file that is as it was is not searched for its cuts again."""
    path, limits = source.path, config.limits
    name, stamp = os.fsencode(path), stamp_of(path)
    made = partial(Slice, stamp=stamp, source=source)
    size = size_of(stamp)
    try:
        layout = "whole" if _is_small_json(source, stamp, limits) else layout_of(path, config)
        if layout == "packed":
            size *= _ASSUMED_COMPRESSION
        elif layout != "whole" and (cuts := _cuts(path, layout, stamp, limits, memo)):
            return [
                made(LineRange(path, *cut[:3]), digest(name, cut), cut[1] - cut[0], checksum=cut[3])
                if layout == "lines"
                else made(StoreRange(path, *cut[:2]), digest(name, cut), cut[2], checksum=cut[3])
                for cut in cuts
            ]
    except (*READ_ERRORS, sqlite3.Error):
        # Reading it will meet the same error, and is the one place that reports it.
        size = limits.batch_bytes
    return [made(WholeFile(path), digest(name, stamp), size)]


def _cuts(path: Path, layout: str, stamp: Stamp, limits: Limits, memo: Memo | None) -> list[Bounds]:
    key = (os.fsencode(path), layout, limits.batch_bytes)
    earlier, cuts = (memo and memo.get(key)) or ((), [])
    if tuple(earlier) != stamp:
        wait_until_settled(stamp)
        cuts = (
            _line_cuts(path, limits, cuts)
            if layout == "lines"
            else store_blocks(path, stamp, limits)
        )
    cuts = list(cuts)
    if memo:
        memo.put(key, (stamp, cuts))
    return cuts


def _is_small_json(source: Source, stamp: Stamp, limits: Limits) -> bool:
    """Not worth opening twice. If its name misleads, reading it whole still finds what it is."""
    is_small = bool(stamp) and stamp[0] <= limits.batch_bytes // _SMALL_FILES_IN_A_BATCH
    return is_small and source.name.endswith(_JSON_ENDINGS)


def _line_cuts(path: Path, limits: Limits, earlier: list[Bounds]) -> Iterator[Bounds]:
    """The earlier ones for as long as they hold, so that appended lines are read alone."""
    start, first_line = 0, 1
    for number, cut in enumerate(earlier):
        part = LineRange(path, *cut[:3])
        start, first_line = part.start, part.first_line
        if checksum_of(part) != cut[3]:
            break
        if number == len(earlier) - 1:
            with open_range(path, part.start, part.end) as stream:
                ends = [line.endswith(b"\n") for line in stream]
            # A line that was still being written is read again with its rest.
            if not ends[-1]:
                break
            start, first_line = part.end, first_line + len(ends)
        yield cut
    for part, checksum in line_ranges(path, limits, start, first_line):
        yield part.start, part.end, part.first_line, checksum
