"""Dividing a file into parts that can be read alone, in bounded memory."""

import math
import os
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.core.plugins import plugins
from ctxrot_pipeline.core.problems import Problem
from ctxrot_pipeline.core.unpacking import READ_ERRORS
from ctxrot_pipeline.inputs.archives import is_zip
from ctxrot_pipeline.inputs.files import SQLITE_MAGIC, is_packed
from ctxrot_pipeline.inputs.json_records import first_line_record
from ctxrot_pipeline.inputs.line_ranges import LineRange, line_ranges, numbered_lines
from ctxrot_pipeline.inputs.sqlite import LAST_ROWID, is_in_use
from ctxrot_pipeline.traces.formats.ctxrot import store as ctxrot_store
from ctxrot_pipeline.traces.formats.registry import reader_for
from ctxrot_pipeline.traces.reader import RecordReader

_ASSUMED_COMPRESSION = 6
_WORTH_SEARCHING_BYTES = 1 << 20


@dataclass(frozen=True)
class WholeFile:
    path: Path


@dataclass(frozen=True)
class StoreRange:
    path: Path
    first_rowid: int
    last_rowid: int


Part = WholeFile | LineRange | StoreRange | Problem


def layout_of(path: Path, config: RunConfig) -> Literal["database", "lines", "packed", "whole"]:
    if is_in_use(path):
        return "database"
    with path.open("rb", buffering=0) as file:
        head, size = file.read(len(SQLITE_MAGIC)), os.fstat(file.fileno()).st_size
    if is_packed(head) or is_zip(head):
        return "packed"
    if head == SQLITE_MAGIC:
        return "database"
    is_large = size > config.limits.batch_bytes
    return "lines" if is_large and _has_a_session_per_line(path, config) else "whole"


def parts_of(path: Path, config: RunConfig) -> list[tuple[Part, int]]:
    """The file's parts, each with its rough size in bytes."""
    limits = config.limits
    try:
        layout, size = layout_of(path, config), path.stat().st_size
        if layout == "database":
            return _store_ranges(path, limits) or [(WholeFile(path), size)]
        if layout == "lines":
            return [(part, part.end - part.start) for part, _ in line_ranges(path, limits)]
        return [(WholeFile(path), size * (_ASSUMED_COMPRESSION if layout == "packed" else 1))]
    except (*READ_ERRORS, sqlite3.Error):
        # Reading it will meet the same error, and is the one place that reports it.
        return [(WholeFile(path), limits.batch_bytes)]


def single_lines(path: Path, numbers: set[int], config: RunConfig) -> list[tuple[Part, int]]:
    """Those lines of a plain file that holds one session to a line. Nothing for any other file."""
    with suppress(*READ_ERRORS):
        is_large = not is_in_use(path) and path.stat().st_size >= _WORTH_SEARCHING_BYTES
        if is_large and _has_a_session_per_line(path, config):
            return [(part, part.end - part.start) for part in numbered_lines(path, numbers)]
    return []


def _store_ranges(path: Path, limits: Limits) -> list[tuple[Part, int]]:
    """Even ranges of sessions, which can be found even in a store that is partly damaged."""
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


def _has_a_session_per_line(path: Path, config: RunConfig) -> bool:
    first = first_line_record(path, config.limits)
    reader = first and reader_for(first.value, plugins("readers", config.plugins))
    return isinstance(reader, RecordReader)
