"""Validating whole files, with equal faults gathered into groups."""

import io
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ctxrot_pipeline.config import Limits, Profile
from ctxrot_pipeline.errors import UsageError
from ctxrot_pipeline.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.sources.files import (
    READ_ERRORS,
    SQLITE_MAGIC,
    find_files,
    is_stream,
    kind_suffix,
    open_unpacked,
    path_text,
    require_paths,
    unpack,
    unreadable,
)
from ctxrot_pipeline.sources.json_records import JSON_SUFFIXES, read_records, starts_like_json
from ctxrot_pipeline.validation.records import check_for_producer

STANDARD_INPUT = Path("-")

_EXAMPLES_KEPT = 20
_VARYING_KEY = re.compile(r"(?<=/)\d+(?=/|$)|(?<=/system_prompts/)[^/]+")


@dataclass
class FaultGroup:
    """Problems that one change to the producer would mend."""

    pattern: str
    examples: list[Problem] = field(default_factory=list)
    count: int = 0
    records: int = 0


@dataclass
class ValidationResult:
    profile: Profile
    files: int = 0
    records: int = 0
    invalid: int = 0
    _groups: dict[tuple[str | None, ...], FaultGroup] = field(default_factory=dict)

    @property
    def groups(self) -> list[FaultGroup]:
        """Errors first, then the most frequent."""
        order = list(Severity)
        return sorted(
            self._groups.values(),
            key=lambda group: (order.index(group.examples[0].severity), -group.count),
        )

    @property
    def passed(self) -> bool:
        return all(group.examples[0].severity is not Severity.ERROR for group in self.groups)

    def add(self, problems: Iterable[Problem], record_pointer: str = "") -> None:
        """Take in the problems of one record."""
        touched = set()
        for problem in problems:
            pattern = _VARYING_KEY.sub("*", problem.location.pointer.removeprefix(record_pointer))
            key = (problem.code, pattern, problem.expected or problem.message, problem.hint)
            group = self._groups.setdefault(key, FaultGroup(pattern))
            group.count += 1
            if key not in touched:
                touched.add(key)
                group.records += 1
                if len(group.examples) < _EXAMPLES_KEPT:
                    group.examples.append(problem)


def validate_paths(paths: Sequence[Path], profile: Profile, limits: Limits) -> ValidationResult:
    named = [path for path in paths if path != STANDARD_INPUT]
    require_paths(named)
    result = ValidationResult(profile)
    if STANDARD_INPUT in paths:
        if sys.stdin is None:
            raise UsageError("Standard input is closed.")
        try:
            _validate_stream(
                unpack(sys.stdin.buffer, limits.unpacked_bytes), "<stdin>", result, limits
            )
        except READ_ERRORS as error:
            result.add([unreadable(Location("<stdin>"), error)])
    for pipe in (path for path in named if is_stream(path)):
        _validate_file(pipe, result, limits, is_named=True)
    for found in find_files(path for path in named if not is_stream(path)):
        if isinstance(found, Problem):
            result.add([found])
        else:
            _validate_file(found, result, limits, is_named=found in named)
    if not result.records and result.passed:
        raise UsageError(f"There are no JSON records in {', '.join(map(path_text, paths))}.")
    return result


def _validate_file(path: Path, result: ValidationResult, limits: Limits, is_named: bool) -> None:
    location = Location(path_text(path))
    try:
        with open_unpacked(path, limits.unpacked_bytes) as stream:
            if is_named and stream.peek().startswith(SQLITE_MAGIC):
                raise UsageError(f"{location.file} is a SQLite file; validate checks JSON records.")
            if is_named or kind_suffix(path) in JSON_SUFFIXES or starts_like_json(stream):
                _validate_stream(stream, location.file, result, limits)
            else:
                message = "The file is not JSON and was not checked."
                result.add([Problem(location, Code.SKIPPED_FILE, message, Severity.NOTE)])
    except READ_ERRORS as error:
        result.add([unreadable(location, error)])


def _validate_stream(
    stream: io.BufferedReader, file: str, result: ValidationResult, limits: Limits
) -> None:
    result.files += 1
    for record in read_records(stream, file, limits):
        problems = check_for_producer(record, result.profile)
        result.records += 1
        result.invalid += any(problem.severity is Severity.ERROR for problem in problems)
        result.add(problems, record.location.pointer)
