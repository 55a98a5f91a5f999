"""What a reader is. `registry.py` lists them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ctxrot_pipeline.readers.fields import Fields
from ctxrot_pipeline.trace import Session


class UnusableRecordError(Exception):
    """No session can be made of the record. The message is the reason, as a clause."""


@dataclass(frozen=True)
class RecordReader:
    """For formats in which one record is one session."""

    format: str
    recognises: Callable[[Any], bool]
    read: Callable[[Fields], Session]


@dataclass(frozen=True)
class TranscriptReader:
    """For formats in which a session spans the records of a file.

    The sessions' `records` must add up to the number of records given.
    """

    format: str
    recognises: Callable[[Any], bool]
    read: Callable[[Iterable[Fields]], Iterator[Session]]
