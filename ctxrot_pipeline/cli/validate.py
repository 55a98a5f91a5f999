"""`ctxrot-pipeline validate`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ctxrot_pipeline.cli.exits import CHECK_FAILED
from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import JsonOption
from ctxrot_pipeline.config import Profile, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.problems import Location, Severity
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.views.terminal.printing import print_json, say

if TYPE_CHECKING:
    from ctxrot_pipeline.traces.validation.result import FaultGroup, ValidationResult

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold"}
_MORE_PLACES_SHOWN = 3


@with_settings()
def validate(
    config: RunConfig,
    paths: Annotated[
        list[Path],
        typer.Argument(
            readable=False, allow_dash=True, help="Files or folders, or - for standard input."
        ),
    ],
    profile: Annotated[
        Profile, typer.Option(help="ctxrot also accepts the dialect that ctxrot exports.")
    ] = Profile.STRICT,
    as_json: JsonOption = False,
) -> None:
    """Check opentraces records against the 0.3.0 schema. Exits 1 if any is invalid."""
    from ctxrot_pipeline.traces.validation.files import validate_paths

    result = validate_paths(paths, profile, config.limits)
    for group in result.groups:
        _redact_places(group, config.redaction.redactor())
    if as_json:
        print_json(_as_json(result))
    else:
        _print(result)
    if not result.passed:
        raise typer.Exit(CHECK_FAILED)


def _redact_places(group: "FaultGroup", redactor: Redactor) -> None:
    """A file's name, or a key in a pointer, may hold a secret. Values are already blanked."""
    blank = partial(redactor.text, is_id=True)
    group.pattern = blank(group.pattern)
    for number, problem in enumerate(group.examples):
        place = problem.location
        place = replace(place, file=blank(place.file), pointer=blank(place.pointer))
        group.examples[number] = replace(problem, location=place)


def _print(result: "ValidationResult") -> None:
    for group in result.groups:
        _print_group(group)
        say()
    counts = (
        f"{counted(result.records, 'record')} in {counted(result.files, 'file')}: "
        f"{result.records - result.invalid:,} valid, {result.invalid:,} invalid "
        f"({result.profile} profile)."
    )
    say(("Passed. ", "bold green") if result.passed else ("Failed. ", "bold red"), counts)


def _print_group(group: "FaultGroup") -> None:
    first = group.examples[0]
    times = f", {group.count:,} times in {counted(group.records, 'record')}"
    say(
        (f"{first.severity} {first.code}", _STYLES[first.severity]),
        f" at {group.pattern}" if group.pattern else "",
        times if group.count > 1 else "",
    )
    details = {
        "where": str(first.location),
        "problem": None if first.expected else first.message,
        "expected": first.expected,
        "found": first.found,
        "hint": first.hint,
        "also": _more_places(group),
    }
    for label, text in details.items():
        if text:
            say((f"  {label:<9}", "dim"), text)


def _more_places(group: "FaultGroup") -> str:
    first, *others = (problem.location for problem in group.examples)
    places = dict.fromkeys(
        f"line {place.line}" if place.file == first.file else str(Location(place.file, place.line))
        for place in others[:_MORE_PLACES_SHOWN]
    )
    return ", ".join([*places, "..."] if len(others) > _MORE_PLACES_SHOWN else places)


def _as_json(result: "ValidationResult") -> dict[str, Any]:
    return {
        "profile": result.profile,
        "valid": result.passed,
        "files": result.files,
        "records": {
            "read": result.records,
            "valid": result.records - result.invalid,
            "invalid": result.invalid,
        },
        "problems": [_group_as_json(group) for group in result.groups],
    }


def _group_as_json(group: "FaultGroup") -> dict[str, Any]:
    examples = [
        {
            "file": problem.location.file,
            "line": problem.location.line,
            "pointer": problem.location.pointer,
            "found": problem.found,
        }
        for problem in group.examples
    ]
    first = group.examples[0]
    return {
        "severity": first.severity,
        "code": first.code,
        **examples[0],
        "expected": first.expected,
        "hint": first.hint,
        "message": first.message,
        "pattern": group.pattern,
        "count": group.count,
        "records": group.records,
        "examples": examples,
    }
