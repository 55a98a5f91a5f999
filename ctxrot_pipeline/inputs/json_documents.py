"""Streaming the records of JSON that isn't one to a line: arrays and pretty-printed objects."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Code, Location, Problem
from ctxrot_pipeline.core.unpacking import READ_ERRORS
from ctxrot_pipeline.inputs.files import unreadable
from ctxrot_pipeline.inputs.json_values import (
    Record,
    ends_too_soon,
    parse_record,
    syntax_problem,
    too_deep,
    too_large,
)

_CHUNK_BYTES = 1 << 20
_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+("?)|[\[\]{},]', re.DOTALL)
_LONGEST_INDENT = 64
# Keeps nothing of what it scans, so that a record past the limit costs little memory.
_find_end = json.JSONDecoder(parse_int=len, object_pairs_hook=len).raw_decode


class DocumentScanner:
    """Yields each top-level value, or each element where that value is an array.

    After a broken record it resumes at the next line that opens an object at the same indent
    or, where records share a line, where the record's brackets close.
    """

    def __init__(self, stream: io.BufferedReader, file: str, limits: Limits) -> None:
        self._stream = stream
        self._file = file
        self._limits = limits
        # Bad bytes survive the trip, so that parse_record is the one place that judges them.
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text = ""
        self._position = 0
        self._line = 1
        self._commas = 0
        self._is_abandoned = False
        self._read_error: BaseException | None = None

    def records(self) -> Iterator[Record]:
        element: int | None = None
        last_was_broken = False
        while character := self._next_character():
            if character == "[" and element is None:
                element = 0
                self._advance(self._position + 1)
            elif character == "]" and element is not None:
                element = None
                self._advance(self._position + 1)
            else:
                record = self._record("" if element is None else f"/{element}")
                element = None if element is None else element + 1
                last_was_broken = record.broken
                if element is not None and not record.broken:
                    self._check_comma(record)
                yield record
        end = Location(self._file, self._line)
        if last_was_broken:
            return
        if self._read_error:
            yield Record.failure(unreadable(end, self._read_error))
        elif element is not None:
            message = "The file ends before its array is closed, so records may be missing."
            yield Record.failure(Problem(end, Code.TRUNCATED, message))

    def _check_comma(self, record: Record) -> None:
        self._commas = 0
        following = self._next_character()
        if following and self._commas != (following != "]"):
            message = "The element is followed by a comma too many or too few."
            record.problems.append(Problem(record.location, Code.INVALID_JSON, message))

    def _record(self, pointer: str) -> Record:
        location = Location(self._file, self._line, pointer)
        while True:
            try:
                _, end = _find_end(self._text, self._position)
            except json.JSONDecodeError as error:
                if ends_too_soon(error):
                    if len(self._text) - self._position > self._limits.record_bytes:
                        return self._skip(too_large(location, self._limits.record_bytes))
                    if self._read_more():
                        continue
                line = self._line + self._text.count("\n", self._position, error.pos)
                problem = syntax_problem(error, Location(self._file, line, pointer))
                return self._skip(Record.failure(problem))
            except RecursionError:
                return self._skip(too_deep(location, self._limits.nesting_depth))
            data = self._text[self._position : end].encode(errors="surrogateescape")
            self._advance(end)
            if len(data) > self._limits.record_bytes:
                return too_large(location, self._limits.record_bytes)
            return parse_record(data, location, self._limits.nesting_depth)

    def _skip(self, broken: Record) -> Record:
        before = self._text[max(0, self._position - _LONGEST_INDENT) : self._position]
        indent = before.rpartition("\n")[2]
        if indent.strip():
            return broken if self._skip_brackets() else _as_last(broken)
        opening = "\n" + indent + "{"
        while (found := self._text.find(opening, self._position)) < 0:
            self._advance(max(self._position, len(self._text) - len(opening)))
            if not self._read_more():
                self._advance(len(self._text))
                return _as_last(broken)
        self._advance(found + 1)
        return broken

    def _skip_brackets(self) -> bool:
        """Move to where the brackets of this value close. False if they never do."""
        depth = 0
        while True:
            for token in _TOKEN.finditer(self._text, self._position):
                if token[0].startswith('"') and not token[1]:
                    break
                self._advance(token.end())
                depth += (token[0] in "[{") - (token[0] in "]}")
                if depth <= 0 and token[0] in "]},":
                    return True
            is_held_too_long = len(self._text) - self._position > self._limits.record_bytes
            if is_held_too_long or not self._read_more():
                self._text, self._position, self._is_abandoned = "", 0, True
                return False

    def _next_character(self) -> str:
        while True:
            separators = _SEPARATORS.match(self._text, self._position)
            self._commas += separators[0].count(",") if separators else 0
            self._advance(separators.end() if separators else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is held of the current record, so that rescanning it stays linear."""
        held = len(self._text) - self._position
        wanted = max(_CHUNK_BYTES, min(held, self._limits.record_bytes + 1 - held))
        pieces: list[str] = []
        try:
            while (
                wanted > 0 and not self._is_abandoned and (data := self._stream.read1(_CHUNK_BYTES))
            ):
                pieces.append(self._decoder.decode(data))
                wanted -= len(data)
        except READ_ERRORS as error:
            self._read_error = error
        if pieces:
            start = max(0, self._position - _LONGEST_INDENT)
            self._text = "".join([self._text[start:], *pieces])
            self._position -= start
        return bool(pieces)


def _as_last(broken: Record) -> Record:
    (problem,) = broken.problems
    if problem.code is Code.TRUNCATED or not problem.location.pointer:
        return broken
    message = f"{problem.message} No later element of the array could be read."
    return Record.failure(replace(problem, message=message))
