"""The two ways that a record is checked: for its producer, and on its way into a run."""

import re
from dataclasses import replace

from ctxrot_pipeline.config import Profile
from ctxrot_pipeline.core.problems import Code, Problem, Severity
from ctxrot_pipeline.inputs.json_values import Record
from ctxrot_pipeline.traces.validation.consistency import consistency_problems
from ctxrot_pipeline.traces.validation.schema import is_valid, schema_problems


def check_for_producer(record: Record, profile: Profile) -> list[Problem]:
    # A run mends a lone surrogate, but opentraces' own parser refuses the record.
    problems = [
        replace(problem, severity=Severity.ERROR)
        if problem.code is Code.LONE_SURROGATE
        else problem
        for problem in record.problems
    ]
    if not record.broken:
        problems += schema_problems(record.value, record.location, profile)
        problems += consistency_problems(record.value, record.location)
    return problems


def check_for_run(record: Record) -> list[Problem]:
    """Checks a record for a run. ctxrot's dialect gets one note, and not an error per step."""
    value, problems = record.value, list(consistency_problems(record.value, record.location))
    if is_valid(value, Profile.STRICT):
        return problems
    is_dialect = is_valid(value, Profile.CTXROT)
    found = [] if is_dialect else schema_problems(value, record.location, Profile.STRICT)
    problems += [_lenient(each) for each in found if each.code is not Code.CTXROT_DIALECT]
    if is_dialect or any(problem.code is Code.CTXROT_DIALECT for problem in found):
        message = (
            "The record is in the ctxrot dialect: assistant was read as agent, "
            "action as main and sub_query as subagent."
        )
        problems.append(Problem(record.location, Code.CTXROT_DIALECT, message, Severity.NOTE))
    return problems


def _lenient(problem: Problem) -> Problem:
    if problem.location.pointer.endswith("_tokens") and re.fullmatch(
        r'"[0-9]{1,12}"', problem.found or ""
    ):
        message = "A token count is written as text, and was read as a number."
        return Problem(problem.location, Code.COUNT_AS_TEXT, message, Severity.NOTE)
    return problem
