"""What common shell commands do to files."""

import re
from dataclasses import dataclass, field
from itertools import dropwhile

from ctxrot_pipeline.config.tool_map import Effect, ToolMap
from ctxrot_pipeline.stages.read.tool_calls.files import Access, resolved
from ctxrot_pipeline.stages.read.tool_calls.shell_syntax import Command, Pipeline

_PRELUDE = re.compile(r"\w+=.*|sudo|time|env|command|then|do|else|[{}!]", re.DOTALL)
_HARMLESS = {"cd", "pushd", "echo", "printf", "pwd", "true", "export", "which", "date", "tr", ""}
_FETCHERS = {"gh", "git", "curl", "wget", "glab", "kubectl"}
_NAME = re.compile(r"[a-z][\w.+-]{0,23}")
_PATTERN_FIRST = {"grep", "egrep", "fgrep", "rg", "ag", "awk", "jq", "fd", "sed", "perl"}
_WITH_A_VALUE = {"-A", "-B", "-C", "-m", "-g", "-t", "--include", "--exclude", "--glob", "--type"}
_GIT_LOOKS = {"diff", "status", "log", "show", "grep", "blame", "ls-files", "rev-parse", "add"}
_GIT_REWRITES = {"checkout", "restore", "apply", "reset", "stash", "merge", "rebase", "pull"}
_IN_PLACE = re.compile(r"-[a-zA-Z]{0,3}i.*|--in-place.*")
_SED_LINES = re.compile(r"(\d{1,9})(?:,(\d{1,9}|\$))?p")
_HEAD_LINES = re.compile(r"(?:-n ?|-)(\d{1,9})\b")
_LONGEST_FILTER = 8
_HEAD_DEFAULT = 10
# For these, exit status 1 is an answer: no match, a difference, not installed.
_ANSWER_BY_STATUS = {"grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "test", "[", "which"}

Lines = tuple[int | None, int | None]


@dataclass(slots=True)
class ShellRun:
    effects: set[Effect] = field(default_factory=set)
    accesses: list[Access] = field(default_factory=list)
    answers_by_status: bool = False
    may_write: bool = False
    # The first that does anything, and whether any is more than a look at files or at logs.
    program: str | None = None
    runs_a_program: bool = False


def interpret(pipelines: list[Pipeline], directory: str | None, tools: ToolMap) -> ShellRun:
    run = ShellRun()
    for pipeline in pipelines:
        for position, command in enumerate(pipeline):
            program, arguments = _program(command)
            effect, paths = _effect(program, arguments, tools)
            if run.program is None and program not in _HARMLESS and _NAME.fullmatch(program):
                run.program = program
            run.runs_a_program |= effect is Effect.OTHER and program not in _FETCHERS
            saved = [file for sign, file in command.redirections if _saves(sign, file)]
            lines: Lines = (None, None)
            if effect is Effect.READ:
                if len(pipeline) - position <= _LONGEST_FILTER:
                    lines = _lines_shown(pipeline[position:], tools)
                if saved or not paths or lines == (None, None):
                    effect = Effect.SEARCH if paths else None
            # Later commands of a pipeline that only filter add nothing to what the first did.
            if effect and (position == 0 or paths or effect is not Effect.SEARCH):
                run.effects.add(effect)
            for path in filter(None, (resolved(path, directory) for path in paths)):
                run.accesses.append(Access(effect or Effect.SEARCH, path, *lines))
            for path in filter(None, (resolved(path, directory) for path in saved)):
                # A scratch file is no edit.
                run.effects.add(Effect.OTHER if path.startswith("/tmp/") else Effect.WRITE)
                run.accesses.append(Access(Effect.WRITE, path))
            if program in ("cd", "pushd") and paths:
                directory = resolved(paths[0], directory) or directory
            # A wildcard or a folder stands for files that we can't list.
            run.may_write |= effect in (Effect.OTHER, Effect.WAIT, Effect.WRITE)
            if program not in _HARMLESS or program in _ANSWER_BY_STATUS:
                named = arguments[0] if program == "git" and arguments else program
                run.answers_by_status = named in _ANSWER_BY_STATUS
    # A `cd` by itself is meant for later calls, whose paths we then can't place.
    run.may_write |= not run.effects and bool(run.accesses)
    return run


def _program(command: Command) -> tuple[str, list[str]]:
    words = list(dropwhile(_PRELUDE.fullmatch, command.words))
    return (words[0].rpartition("/")[2], words[1:]) if words else ("", [])


def _saves(operator: str, file: str) -> bool:
    return ">" in operator and not file.startswith("/dev/")


def _effect(program: str, arguments: list[str], tools: ToolMap) -> tuple[Effect | None, list[str]]:
    """What the program does to files, and to which. An unknown program has no paths."""
    operands = _operands(program, arguments)
    if program in tools.write_commands:
        return Effect.WRITE, operands[-1:] if program in ("cp", "ln") else operands
    if program == "find" and {"-exec", "-execdir", "-delete"} & set(arguments):
        return Effect.OTHER, operands
    if program in tools.wait_commands:
        return Effect.WAIT, []
    if program in ("sed", "perl") and any(map(_IN_PLACE.fullmatch, arguments)):
        return Effect.WRITE, operands
    if program in tools.read_commands or program in ("sed", "head", "tail"):
        return Effect.READ, operands
    if program in tools.search_commands:
        return Effect.SEARCH, operands
    if program == "git" and operands and operands[0] in _GIT_LOOKS | _GIT_REWRITES:
        return Effect.SEARCH if operands[0] in _GIT_LOOKS else Effect.WRITE, []
    if program in _HARMLESS:
        return None, operands[:1] if program in ("cd", "pushd") else []
    return Effect.OTHER, []


def _operands(program: str, arguments: list[str]) -> list[str]:
    operands, is_value = [], False
    for word in arguments:
        if word.startswith("-") and program == "find":
            break
        if word and not (is_value or word.startswith("-") or word.lstrip("+").isdigit()):
            operands.append(word)
        is_value = word in _WITH_A_VALUE and program in _PATTERN_FIRST
    return operands[1:] if program in _PATTERN_FIRST else operands


def _lines_shown(commands: list[Command], tools: ToolMap) -> Lines:
    """Which lines remain of the file that the first command reads, after the others."""
    first, last = 1, None
    for command in commands:
        program, arguments = _program(command)
        if program in tools.read_commands:
            continue
        start, end = _lines_kept(program, arguments)
        if start is None:
            return None, None
        if end is not None:
            last = min(first + end - 1, last or first + end)
        first += start - 1
    return first, last


def _lines_kept(program: str, arguments: list[str]) -> Lines:
    if program == "head" and not any(word.startswith("-c") for word in arguments):
        count = _HEAD_LINES.match(" ".join(arguments))
        return 1, int(count[1]) if count else _HEAD_DEFAULT
    script = next((word for word in arguments if not word.startswith("-")), "")
    if program == "sed" and "-n" in arguments and (span := _SED_LINES.fullmatch(script)):
        return int(span[1]), None if span[2] == "$" else int(span[2] or span[1])
    return None, None
