"""Cutting a large plain file into ranges of whole lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from ctxrot_pipeline.config import Limits

_SCAN_BYTES = 1 << 20


@dataclass(frozen=True)
class LineRange:
    """Whole lines of a plain file that holds one record to a line."""

    path: Path
    start: int
    end: int
    first_line: int


def line_ranges(
    path: Path, limits: Limits, start: int = 0, first_line: int = 1
) -> Iterator[tuple[LineRange, int]]:
    """Ranges of about a batch's size, each with the checksum of its bytes."""
    with path.open("rb") as file:
        file.seek(start)
        lines, checksum = 0, xxhash.xxh3_64()
        while block := file.read(min(_SCAN_BYTES, limits.batch_bytes)):
            lines += block.count(b"\n")
            checksum.update(block)
            if file.tell() - start < limits.batch_bytes:
                continue
            while block and not block.endswith(b"\n"):
                block = file.readline(_SCAN_BYTES)
                lines += block.endswith(b"\n")
                checksum.update(block)
            yield LineRange(path, start, file.tell(), first_line), checksum.intdigest()
            start, first_line, lines = file.tell(), first_line + lines, 0
            checksum.reset()
        if file.tell() > start:
            yield LineRange(path, start, file.tell(), first_line), checksum.intdigest()


def numbered_lines(path: Path, numbers: set[int]) -> Iterator[LineRange]:
    """A range for each of the lines with these numbers."""
    with path.open("rb", _SCAN_BYTES) as file:
        start = 0
        for number in range(1, max(numbers, default=0) + 1):
            while (block := file.readline(_SCAN_BYTES)) and not block.endswith(b"\n"):
                pass
            if number in numbers and file.tell() > start:
                yield LineRange(path, start, file.tell(), number)
            start = file.tell()


def checksum_of(part: LineRange) -> int:
    checksum = xxhash.xxh3_64()
    with part.path.open("rb", buffering=0) as file:
        file.seek(part.start)
        while block := file.read(min(_SCAN_BYTES, part.end - file.tell())):
            checksum.update(block)
    return checksum.intdigest()
