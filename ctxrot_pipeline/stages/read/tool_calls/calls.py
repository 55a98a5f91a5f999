"""One tool call, understood through the tool map."""

import re
import shlex
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec

from ctxrot_pipeline.config.tool_map import TOOL_ROLES, Effect, ToolMap
from ctxrot_pipeline.stages.read.signs.failures import (
    failure_signature,
    hides_a_failure,
    is_specific,
)
from ctxrot_pipeline.stages.read.signs.obstacles import obstacle_in
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.stages.read.tool_calls import results, shell, shell_syntax
from ctxrot_pipeline.stages.read.tool_calls.files import Access, resolved
from ctxrot_pipeline.stages.read.tool_calls.spelling import (
    Leaves,
    command_spelling,
    leaves,
    plain_key,
)
from ctxrot_pipeline.traces.model import ToolCall

_SHORTEST_MOMENT = 10
_LONGEST_NOTICE = 200
PATCH_START = "*** Begin Patch"
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_ONLY_ARGUMENT = "input"
_SHELL_COMMENTARY = ("description", "duration")
_FIRST_LINE = ("offset", "startline", "start", "linestart", "viewrange/0")
_LAST_LINE = ("endline", "end", "lineend", "viewrange/1")
_LINE_COUNT = ("limit", "head", "numlines")
# What a command of several parts is known by.
_STRONGEST_FIRST = (Effect.WRITE, Effect.WAIT, Effect.OTHER, Effect.SEARCH, Effect.READ)


class Action(msgspec.Struct):
    name: str
    # None where the trace doesn't hold the arguments.
    arguments: Leaves | None
    effect: Effect = Effect.OTHER
    accesses: list[Access] = msgspec.field(default_factory=list)
    failed: bool | None = None
    # Whether it can have changed files that it doesn't name.
    may_write: bool = True
    # "user" or "harness", if it never ran.
    stopped_by: str | None = None
    # Of a shell command: its first program, and what failed in it.
    program: str | None = None
    failure: str | None = None
    # Whether `failure` tells one fault from another, as "lint failed" does not.
    failure_is_specific: bool = False
    command: str | None = None
    # What stopped it, if that lay in the agent's surroundings.
    obstacle: str | None = None

    def spelling(self) -> str | None:
        if self.arguments is None:
            return None
        return "\1".join([self.name, *map("\2".join, sorted(self.arguments.items()))])


class Interpreter:
    def __init__(self, tools: ToolMap, wording: Wording) -> None:
        self.tools, self._wording = tools, wording
        self._role = lru_cache(maxsize=1024)(self._find_role)
        self._command = lru_cache(maxsize=1024)(self._interpret)
        self._paths = list(map(plain_key, tools.path_arguments))
        self._commands = [*map(plain_key, tools.command_arguments), _ONLY_ARGUMENT]
        self._ignored = set(map(plain_key, tools.ignored_arguments))

    def action(self, call: ToolCall, directory: str | None, has_content: bool) -> Action:
        role, output = self._role(call.name), call.output
        named = (
            call.arguments if isinstance(call.arguments, dict) else {_ONLY_ARGUMENT: call.arguments}
        )
        arguments = dict(zip(map(plain_key, named), named.values(), strict=True))
        if not self._ignored.isdisjoint(arguments):
            meant = {k: v for k, v in arguments.items() if not self._is_noise(k, v)}
            arguments = meant or arguments
        # Codex waits for a process by typing nothing to it.
        role = None if role == "wait" and arguments.get("chars") else role
        action = Action(plain_key(call.name), None, failed=call.error)
        if role == "shell":
            self._run_shell(action, arguments, directory, output)
        elif role:
            self._use_files(action, role, arguments, directory)
        if has_content:
            action.arguments = leaves(arguments, exact=action.effect is Effect.WRITE)
        if output is not None:
            _read_result(action, output, is_shell=role == "shell")
            action.failure = (
                failure_signature(output) if action.failed and role == "shell" else None
            )
        if self._wording.opens_with("rejection", output):
            action.stopped_by = "user"
        elif self._wording.opens_with("cancellation", output):
            action.stopped_by = "harness"
        if action.failed and output and not action.stopped_by:
            action.obstacle = obstacle_in(output)
            action.failure_is_specific = bool(action.failure and is_specific(action.failure))
        if action.stopped_by:
            action.failed, action.may_write, action.failure = False, False, None
            action.effect, action.accesses = Effect.OTHER, []
        return action

    def _is_noise(self, key: str, value: Any) -> bool:
        # A small timestamp is a position, such as in a video.
        is_position = key == "timestamp" and len(str(value)) < _SHORTEST_MOMENT
        return key in self._ignored and not is_position

    def _find_role(self, name: str) -> str | None:
        # An MCP tool is named after its server, too.
        forms = {plain_key(name), plain_key(name.rpartition("__")[2].rpartition(".")[2])}
        for role in TOOL_ROLES:
            patterns = map(plain_key, getattr(self.tools, role))
            if any(fnmatchcase(form, pattern) for pattern in patterns for form in forms):
                return role
        return None

    def _interpret(self, text: str, directory: str | None) -> tuple[shell.ShellRun, str]:
        """What a command does, and its one spelling."""
        pipelines = shell_syntax.parse(text)
        return shell.interpret(pipelines, directory, self.tools), command_spelling(pipelines)

    def _run_shell(
        self, action: Action, arguments: dict[str, Any], directory: str | None, output: str | None
    ) -> None:
        key = next(filter(arguments.__contains__, self._commands), "")
        if (text := command_text(arguments.get(key))) is None:
            return
        if isinstance(own := arguments.get("workdir") or arguments.get("dirpath"), str):
            directory = resolved(own, directory) or directory
        run, arguments[key] = self._command(text, directory)
        for name in _SHELL_COMMENTARY:
            arguments.pop(name, None)
        action.effect = next(filter(run.effects.__contains__, _STRONGEST_FIRST), Effect.SEARCH)
        action.accesses, action.may_write = list(run.accesses), run.may_write
        action.program, action.command = run.program, text
        if not action.failed and output and run.runs_a_program and hides_a_failure(text, output):
            action.failed = True
        elif action.failed and run.answers_by_status and results.is_a_plain_no(output or ""):
            action.failed = False

    def _use_files(
        self, action: Action, role: str, arguments: dict[str, Any], directory: str | None
    ) -> None:
        if role == "editor":
            role = "read" if arguments.get("command") == "view" else "write"
        action.effect = Effect(role)
        if role == "wait":
            action.may_write = True
            return
        keys = list(filter(arguments.__contains__, self._paths))
        if role == "read" and not keys and _ONLY_ARGUMENT in arguments:
            keys = [_ONLY_ARGUMENT]
        lines: shell.Lines = None, None
        if role == "read":
            others = {k: v for k, v in arguments.items() if k not in keys and k != "command"}
            lines = _lines_read(leaves(others))
        for key in keys:
            given = arguments[key] if isinstance(arguments[key], list) else [arguments[key]]
            paths = [resolved(path, directory) if isinstance(path, str) else None for path in given]
            action.accesses += (Access(action.effect, path, *lines) for path in paths if path)
            arguments[key] = [path or raw for path, raw in zip(paths, given, strict=True)]
        if role == "write":
            patched = (resolved(path, directory) for path in _patched_files(arguments))
            action.accesses += (Access(Effect.WRITE, path) for path in patched if path)
        action.may_write = role == "write" and not action.accesses


def _patched_files(arguments: dict[str, Any]) -> list[str]:
    patches = (v for v in arguments.values() if isinstance(v, str) and v.startswith(PATCH_START))
    return [path.strip() for patch in patches for path in _PATCHED_FILE.findall(patch)]


def command_text(command: Any) -> str | None:
    if isinstance(command, list) and command and all(isinstance(word, str) for word in command):
        is_wrapped = len(command) == 3 and command[1] in ("-c", "-lc")
        return str(command[2]) if is_wrapped else shlex.join(command)
    return command if isinstance(command, str) else None


def _lines_read(arguments: Leaves) -> shell.Lines:
    """The first and last line read. Unknown if an argument, such as a page, is new to us."""
    if not arguments:
        return 1, None
    if not arguments.keys() <= {*_FIRST_LINE, *_LAST_LINE, *_LINE_COUNT}:
        return None, None
    numbers = {
        key: value for key, value in arguments.items() if key != "viewrange/1" or value != "-1"
    }
    if not all(value.isdecimal() and len(value) < 10 for value in numbers.values()):
        return None, None
    first, last, count = (
        next((int(numbers[key]) for key in keys if key in numbers), None)
        for keys in (_FIRST_LINE, _LAST_LINE, _LINE_COUNT)
    )
    first = first or 1
    return first, first + count - 1 if count else last


def _read_result(action: Action, output: str, is_shell: bool) -> None:
    is_read, is_notice = action.effect is Effect.READ, len(output) <= _LONGEST_NOTICE
    # Formats without a flag for errors often write "no error" in its place.
    is_trusted = action.failed is not None and (is_shell or is_read)
    if not action.failed and not is_trusted:
        # A log may begin with an error, but a failed read has nothing more to say.
        may_be_error = not is_read or (is_notice and "\n" not in output.strip())
        action.failed = may_be_error and results.opens_with_an_error(output)
    if is_read and is_shell and results.is_a_readers_complaint(output):
        action.failed = True
    if action.effect is Effect.WAIT and action.failed:
        is_early = results.says_to_wait(output) or results.is_not_up_yet(output)
        action.effect = Effect.WAIT if is_early else Effect.OTHER
    elif not action.failed and (action.effect is Effect.OTHER or (is_read and is_notice)):
        action.effect = Effect.WAIT if results.says_to_wait(output) else action.effect
    if action.accesses and any(access.first_line for access in action.accesses):
        lines = None if results.may_be_cut(output) else output.count("\n")
        action.accesses = [_as_shown(access, lines) for access in action.accesses]


def _as_shown(access: Access, lines: int | None) -> Access:
    """Limits a read to the lines in its result, since a tool may stop early unannounced."""
    if not (first := access.first_line):
        return access
    if lines is None:
        return Access(access.effect, access.path)
    shown = first + lines
    return Access(access.effect, access.path, first, min(access.last_line or shown, shown))
