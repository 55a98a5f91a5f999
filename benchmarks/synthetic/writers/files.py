"""Writes text files, compressed as their names say, with the same bytes on every run."""

import gzip
import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import zstandard

from ..model import Json


def named(pattern: Path, name: str) -> Path:
    """`pattern` with `name` in place of its last `*`, for formats with a file per run."""
    before, _, after = str(pattern).rpartition("*")
    return Path(before + name + after)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = (piece.encode() for piece in pieces)
    with path.open("wb") as file:
        if path.suffix == ".gz":
            with gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0) as packed:
                packed.writelines(chunks)
        elif path.suffix == ".zst":
            compressor = zstandard.ZstdCompressor(level=15).compressobj()
            file.writelines(compressor.compress(chunk) for chunk in chunks)
            file.write(compressor.flush())
        else:
            file.writelines(chunks)


def write_jsonl(path: Path, records: Iterable[Json]) -> None:
    write_text(path, (json.dumps(record) + "\n" for record in records))


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")


def milliseconds(start: datetime, end: datetime) -> int:
    return round((end - start).total_seconds() * 1000)


def total_cost(costs: Iterable[float | None]) -> float:
    # Rounded because `sum` adds floats differently from Python 3.12 on.
    return round(sum(cost or 0.0 for cost in costs), 9)
