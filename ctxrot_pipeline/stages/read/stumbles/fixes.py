"""What worked: the like call that passed soon after a stumble, and how it differed."""

import re
from collections.abc import Sequence

from ctxrot_pipeline.stages.read.stumbles.commands import (
    Words,
    bare,
    head,
    simple_commands,
    working_commands,
)
from ctxrot_pipeline.stages.read.stumbles.model import Cause, Stumble
from ctxrot_pipeline.stages.read.tool_calls.steps import UnderstoodCall

QUOTES, NO_WRAPPER = "quotes", "no wrapper"
SETS_THE_PATH = re.compile(r"(?:export )?PATH=|source |\. ")

_LONGEST_COMMAND = 1000
_FORMATS = re.compile(r"\b(?:fmt|format|gofmt|black)\b|[:-](?:fix|write)\b")
_ONLY_CHECKS = re.compile(r"--check|:check|gofmt -[ld]|^git |--format")
# These take the same arguments as many a program, and do other work.
_NO_STAND_INS = {"cat", "ls", "head", "tail", "wc", "file", "stat", "touch", "rm", "which", "echo"}
_MAY_BE_REPAIRED = (Cause.LINT_RULE, Cause.COMPILER_RULE, Cause.FORMATTING)


def note_what_worked(
    stumble: Stumble, failed: UnderstoodCall, later: Sequence[tuple[int, UnderstoodCall, bool]]
) -> None:
    """`later` has the thread's next calls: how many steps on, the call, and whether it passed."""
    before = working_commands(failed.action.command or "")
    next_try = None
    for distance, known, passed in later:
        text = known.action.command or ""
        fix = _fix(stumble, before, text) if before else None
        if fix and passed and not stumble.fix and len(text) < _LONGEST_COMMAND:
            stumble.fix, stumble.worked, stumble.worked_program = fix, text, known.action.program
        is_like = _is_same_work(failed, before, known) or (
            fix is not None and stumble.cause is not Cause.FORMATTING
        )
        if not is_like:
            continue
        # The next try that fails is a stumble of its own, so no step is counted twice.
        next_try = next_try or distance
        if passed:
            stumble.passed_later = True
            if stumble.fix or stumble.cause in _MAY_BE_REPAIRED:
                stumble.steps = next_try
            return


def _is_same_work(failed: UnderstoodCall, before: list[Words], known: UnderstoodCall) -> bool:
    if not before:
        return known.call.name == failed.call.name
    after = working_commands(known.action.command or "")
    return head(before[-1]) in map(head, after)


def _fix(stumble: Stumble, before: list[Words], text: str) -> str | None:
    subject, after = stumble.subject or "", working_commands(text)
    match stumble.cause:
        case Cause.MISSING_PROGRAM:
            # Where a build missed the program, the build is what must be started otherwise.
            missed = next((words for words in before if words[0] == subject), None)
            if missed is None:
                setting = _other_way_to_start(before[0], text)
                return setting if setting and SETS_THE_PATH.match(setting) else None
            return _other_way_to_start(missed, text)
        case Cause.UNKNOWN_COMMAND:
            is_direct = any(words[0] == subject.split()[-1] for words in after)
            return NO_WRAPPER if is_direct else None
        case Cause.UNQUOTED:
            quoted = re.search(rf"""["'][^\s"']{{0,500}}{re.escape(subject)}""", text)
            is_escaped = subject not in text and subject in text.replace("\\", "")
            return QUOTES if quoted or is_escaped else None
        case Cause.FORMATTING:
            return next(filter(_is_formatter, map(_with_options, after)), None)
        case Cause.OTHER_ERROR:
            tried = set(before[0])
            same = (words for words in after if head(words) == subject)
            return next((_with_options(w) for w in same if set(_options(w)) - tried), None)
    return None


def _other_way_to_start(missed: Words, text: str) -> str | None:
    """Such as its full path, `python -m pytest`, `python3`, or a setting of the PATH before it."""
    program, setting = missed[0], None
    for words in simple_commands(text):
        if words[0] in ("source", ".") or any(word.startswith("PATH=") for word in words[:2]):
            setting = " ".join(words[:1] if "=" in words[0] else words[:2])
        command = bare(words)
        names = [word.rpartition("/")[2] for word in command]
        if command[:1] == [program]:
            return setting
        if not command or command[0] in _NO_STAND_INS:
            continue
        if names[:1] == [f"{program}3"] or (missed[1:] and command[1:] == missed[1:]):
            return _written(command[:1])
        if program in names[:4] and command[0] not in ("type", "command", "find"):
            start = command[: names.index(program) + 1]
            if not {"install", "add", "show", "grep"} & set(start):
                return _written(start)
    return None


def _written(words: Words) -> str:
    """Only a word with a space is quoted, so that `~` and `$HOME` still expand."""
    return " ".join(f'"{word}"' if " " in word else word for word in words)


def _options(words: Words) -> Words:
    return [word for word in words if word.startswith("-") and word != "-m"]


def _with_options(words: Words) -> str:
    return " ".join([head(words), *_options(words)])


def _is_formatter(command: str) -> bool:
    return bool(_FORMATS.search(command)) and not _ONLY_CHECKS.search(command)
