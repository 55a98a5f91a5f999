"""The stumbles of one session's tool calls."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from ctxrot_pipeline.config.tool_map import Effect, ToolMap
from ctxrot_pipeline.stages.read.secret_reads import reads_secrets
from ctxrot_pipeline.stages.read.stumbles.blocks import (
    asks_to_leave_sandbox,
    is_blocked,
    stumbles_of_a_block,
)
from ctxrot_pipeline.stages.read.stumbles.failures import failures_of, may_have_failed
from ctxrot_pipeline.stages.read.stumbles.fixes import note_what_worked
from ctxrot_pipeline.stages.read.stumbles.instructions import in_the_file
from ctxrot_pipeline.stages.read.stumbles.model import Cause, Stumble
from ctxrot_pipeline.stages.read.tool_calls.steps import (
    StepActions,
    UnderstoodCall,
    working_directory,
)
from ctxrot_pipeline.traces.model import Session

# How far after a failure its repair is looked for.
_REPAIR_STEPS, _REPAIR_CALLS = 10, 30
_QUOTED_NAME = re.compile(r"""["'](\w{1,40})\\?["']""")
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")


def stumbles_by_call(
    session: Session, actions: list[StepActions], tools: ToolMap
) -> dict[int, list[Stumble]]:
    """By the `id` of each `Call`. `actions` has one item for each step."""
    threads: dict[str, list[StepActions]] = defaultdict(list)
    for step, own in zip(session.steps, actions, strict=True):
        threads[step.thread].append(own)
    written = cache(partial(_names_written, actions))
    directory, found = working_directory(session), {}
    for steps in threads.values():
        calls = [(place, known) for place, own in enumerate(steps) for known in own.calls]
        failures = [
            [each for each in _failures(known, directory, tools) if not _is_own(each, written)]
            for _, known in calls
        ]
        for number, (place, known) in enumerate(calls):
            found[id(known)] = failures[number] or _others(known, directory, tools)
            if failures[number]:
                following = slice(number + 1, number + _REPAIR_CALLS)
                later = [
                    (at - place, call, _passed(call) and not own)
                    for (at, call), own in zip(calls[following], failures[following], strict=True)
                    if 0 < at - place <= _REPAIR_STEPS
                ]
                for stumble in failures[number]:
                    note_what_worked(stumble, known, later)
    return found


def _failures(known: UnderstoodCall, directory: str | None, tools: ToolMap) -> list[Stumble]:
    if known.action.stopped_by or not may_have_failed(known) or is_blocked(known):
        return []
    found = failures_of(known, directory)
    return [] if found and reads_secrets(known.call, tools) else found


def _names_written(actions: list[StepActions]) -> set[str]:
    """The parts of each path that the session wrote, and the quoted names in what it wrote."""
    names: set[str] = set()
    for known in (known for own in actions for known in own.calls):
        for access in known.action.accesses:
            if access.effect is Effect.WRITE:
                names.update(access.path.split("/"), _QUOTED_NAME.findall(known.arguments or ""))
    return names


def _is_own(stumble: Stumble, written: Callable[[], set[str]]) -> bool:
    """A file or a module that the session itself makes is no fact about the repository."""
    if stumble.cause not in (Cause.MISSING_PATH, Cause.MISSING_MODULE):
        return False
    name = stumble.key.rpartition("/")[2]
    return not written().isdisjoint([name, f"{name}.py"])


def _others(known: UnderstoodCall, directory: str | None, tools: ToolMap) -> list[Stumble]:
    action = known.action
    was_refused = (known.call.error or action.failed) and is_blocked(known)
    if was_refused or asks_to_leave_sandbox(known):
        return [] if reads_secrets(known.call, tools) else stumbles_of_a_block(known)
    is_one_read = action.effect is Effect.READ and len(action.accesses) == 1
    if is_one_read and _instructs(action.accesses[0].path, directory):
        return in_the_file(known.call.output or "")
    return []


def _instructs(path: str, directory: str | None) -> bool:
    """A file of that name in a dependency or another repository is not the agent's own."""
    folder, _, name = path.rpartition("/")
    is_above = not folder or f"{directory}/".startswith(f"{folder}/")
    return name in _INSTRUCTION_FILES and (is_above or folder.endswith((".claude", ".codex")))


def _passed(known: UnderstoodCall) -> bool:
    return not (known.action.failed or known.action.stopped_by) and known.call.output is not None
