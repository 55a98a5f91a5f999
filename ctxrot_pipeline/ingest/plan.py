"""Dividing the input into batches, the unit of parallel work and of bounded memory."""

import io
import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.problems import Problem
from ctxrot_pipeline.readers import ctxrot_store
from ctxrot_pipeline.readers.base import RecordReader
from ctxrot_pipeline.readers.registry import reader_for
from ctxrot_pipeline.sources.files import READ_ERRORS, SQLITE_MAGIC, find_files, is_packed, unpack
from ctxrot_pipeline.sources.json_records import is_line_oriented, read_lines
from ctxrot_pipeline.sources.sqlite import LAST_ROWID, is_in_use

_ASSUMED_COMPRESSION = 6
# Opening a file costs about as much as parsing this many bytes.
_BYTES_PER_FILE = 4096
_SCAN_BYTES = 1 << 20


@dataclass(frozen=True)
class WholeFile:
    path: Path


@dataclass(frozen=True)
class LineRange:
    """Whole lines of a plain file that holds one session to a line."""

    path: Path
    start: int
    end: int
    first_line: int


@dataclass(frozen=True)
class StoreRange:
    path: Path
    first_rowid: int
    last_rowid: int


Part = WholeFile | LineRange | StoreRange | Problem


@dataclass(frozen=True)
class Batch:
    number: int
    parts: tuple[Part, ...]


def plan_batches(config: RunConfig) -> list[Batch]:
    not_traces = filter(
        None, (config.output, config.gate.baseline, config.outcomes, config.config_file)
    )
    sized = (
        part
        for found in find_files(config.inputs, exclude=not_traces)
        for part in ([(found, 0)] if isinstance(found, Problem) else parts_of(found, config.limits))
    )
    groups = _pack(sized, config.limits.batch_bytes)
    return [Batch(number, tuple(parts)) for number, parts in enumerate(groups)]


def _pack(sized: Iterable[tuple[Part, int]], capacity: int) -> Iterator[list[Part]]:
    parts: list[Part] = []
    filled = 0
    for part, size in sized:
        if parts and filled + size > capacity:
            yield parts
            parts, filled = [], 0
        parts.append(part)
        filled += size + _BYTES_PER_FILE
    if parts:
        yield parts


def parts_of(path: Path, limits: Limits) -> list[tuple[Part, int]]:
    """Each with its size in bytes, roughly."""
    try:
        size = path.stat().st_size
        if is_in_use(path):
            return _store_ranges(path, limits) or [(WholeFile(path), size)]
        with path.open("rb", buffering=0) as file:
            head = file.read(len(SQLITE_MAGIC))
        if is_packed(head):
            return [(WholeFile(path), size * _ASSUMED_COMPRESSION)]
        if head == SQLITE_MAGIC:
            return _store_ranges(path, limits) or [(WholeFile(path), size)]
        if size > limits.batch_bytes and _has_a_session_per_line(path, limits):
            return [(part, part.end - part.start) for part in _line_ranges(path, limits)]
        return [(WholeFile(path), size)]
    except (*READ_ERRORS, sqlite3.Error):
        # Reading it will meet the same error, and is the one place that reports it.
        return [(WholeFile(path), limits.batch_bytes)]


def single_lines(path: Path, numbers: set[int], limits: Limits) -> list[tuple[Part, int]]:
    """Those lines of a plain file that holds one session to a line. Nothing for any other file."""
    found: list[tuple[Part, int]] = []
    with suppress(*READ_ERRORS):
        if is_in_use(path) or path.stat().st_size < _SCAN_BYTES:
            return []
        with io.BufferedReader(io.FileIO(path), _SCAN_BYTES) as file:
            if not file.peek(1).startswith(b"{") or not _has_a_session_per_line(path, limits):
                return []
            start, number, last = 0, 1, max(numbers, default=0)
            while number <= last and (piece := file.readline(_SCAN_BYTES)):
                if piece.endswith(b"\n") or not file.peek(1):
                    if number in numbers:
                        found.append(
                            (LineRange(path, start, file.tell(), number), file.tell() - start)
                        )
                    start, number = file.tell(), number + 1
    return found


def _store_ranges(path: Path, limits: Limits) -> list[tuple[Part, int]]:
    log = path.with_name(path.name + "-wal")
    size = sum(file.stat().st_size for file in (path, log) if file.exists())
    if size <= limits.batch_bytes or not ctxrot_store.is_store(path):
        return []
    rowids = ctxrot_store.session_rowids(path)
    per_range = max(1, math.floor(len(rowids) * limits.batch_bytes / size))
    starts = [0, *rowids[per_range::per_range]]
    ends = [*(start - 1 for start in starts[1:]), LAST_ROWID]
    return [
        (StoreRange(path, *ends_), limits.batch_bytes) for ends_ in zip(starts, ends, strict=True)
    ]


def _has_a_session_per_line(path: Path, limits: Limits) -> bool:
    with path.open("rb") as file:
        stream = unpack(file)
        if not is_line_oriented(stream.peek()):
            return False
        first = next(read_lines(stream, "", limits), None)
    return first is not None and isinstance(reader_for(first.value), RecordReader)


def _line_ranges(path: Path, limits: Limits) -> Iterator[LineRange]:
    with path.open("rb") as file:
        start, first_line, lines = 0, 1, 0
        while block := file.read(min(_SCAN_BYTES, limits.batch_bytes)):
            lines += block.count(b"\n")
            if file.tell() - start < limits.batch_bytes:
                continue
            while block and not block.endswith(b"\n"):
                block = file.readline(_SCAN_BYTES)
                lines += block.endswith(b"\n")
            yield LineRange(path, start, file.tell(), first_line)
            start, first_line, lines = file.tell(), first_line + lines, 0
        if file.tell() > start:
            yield LineRange(path, start, file.tell(), first_line)
