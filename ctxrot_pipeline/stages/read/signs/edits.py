"""Finding edits, and git commands, that take back an earlier edit of the same file."""

import re
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxrot_pipeline.core.hints import Hints
from ctxrot_pipeline.stages.read.tool_calls.calls import PATCH_START
from ctxrot_pipeline.stages.read.tool_calls.spelling import plain_key
from ctxrot_pipeline.traces.model import Session

_PAIRS = (("oldstring", "newstring"), ("oldstr", "newstr"), ("oldtext", "newtext"))
_FILE_OF_A_PATCH = re.compile(r"^\*\*\* \w+ File: (.*)$", re.MULTILINE)
# Adding these and taking them out again is how faults are found.
_DEBUGGING = Hints(r"(?i)debug|print|console\.log|t\.log|temp|tmp")
_IMPORT = re.compile(r'(?:import|from|use|using|#include) |(?:\w+ )?"[\w./-]+"(?: //.*)?$')
_GIT = re.compile(
    r"(?:^|[;&|(])[^\S\n]*+git (?:-C \S++ )?(commit|checkout|restore|reset|revert|stash)\b"
    r"([^;&|\n]*+)",
    re.MULTILINE,
)
_LEAST_CHARACTERS = 20
# Lines that another edit puts in within so many steps were moved, and not dropped.
_STEPS_OF_A_MOVE = 15
# A change that is undone within so many steps, with a command between, was made to try something.
_STEPS_OF_A_TRIAL = 3
_CHANGES_REMEMBERED = 50


@dataclass(frozen=True, slots=True)
class Replacement:
    removed: frozenset[str]
    added: frozenset[str]
    # The unchanged lines that the edit quotes, which tell where in the file it is.
    around: frozenset[str] = field(compare=False)
    # Set where the edit names it, as a patch does.
    file: str | None = field(compare=False, default=None)

    def inverse(self) -> "Replacement":
        return Replacement(self.added, self.removed, self.around)

    def size(self) -> int:
        return sum(map(len, self.removed | self.added))

    def undoes(self, other: "Replacement") -> bool:
        """Exactly or, where the other replaced lines, along with a little else."""
        if self == other.inverse():
            return True
        covers = other.added <= self.removed and other.removed <= self.added
        return covers and bool(other.added and other.removed) and 2 * other.size() > self.size()

    def is_elsewhere(self, other: "Replacement") -> bool:
        return bool(self.around and other.around and self.around.isdisjoint(other.around))

    def is_cleanup(self) -> bool:
        # Imports come and go with the code that uses them.
        only_imports = all(map(_IMPORT.match, self.removed | self.added))
        return only_imports or bool(_DEBUGGING.found_in("\n".join(self.removed)))


class Edits:
    """Give it a thread's edits and commands in order."""

    def __init__(self, session: Session) -> None:
        self._made: dict[str, deque[tuple[int, Replacement]]] = defaultdict(
            lambda: deque(maxlen=_CHANGES_REMEMBERED)
        )
        self._turns = sorted(m.entered_step or 0 for m in session.messages if m.role == "user")
        self._steps = session.steps
        self._last_command = self._committed = 0
        # The first step that edited each file since the last commit, and in that commit.
        self._uncommitted: dict[str, int] = {}
        self._in_last_commit: int | None = None

    def after_edit(self, step: int, path: str, arguments: Any) -> int | None:
        """Returns the step of the edit that this one reverses, if any."""
        undone, taken_back, changes = None, 0, list(_changes(arguments))
        for change in changes:
            if change.size() < _LEAST_CHARACTERS:
                continue
            made = self._made[file := change.file or path]
            first = next((each for each in reversed(made) if change.undoes(each[1])), None)
            if first:
                made.remove(first)
                if first[0] != step and not self._is_ordinary(*first, step, change):
                    undone, taken_back = first[0], taken_back + change.size()
            made.append((step, change))
            if not change.inverse().is_cleanup():
                self._uncommitted.setdefault(file, step)
        # A patch that mostly does something else is going forward.
        return undone if 3 * taken_back >= sum(change.size() for change in changes) else None

    def after_command(self, step: int, command: str) -> int | None:
        """Returns the step of the first edit that it throws away, if any."""
        undone = []
        git_commands = _GIT.findall(command) if "git " in command else []
        for verb, rest in git_commands:
            words = [word.strip("'\"") for word in rest.split()]
            if verb in ("commit", "stash"):
                if verb == "commit":
                    self._committed = step
                    self._in_last_commit = min(self._uncommitted.values(), default=None)
                self._uncommitted.clear()
            elif verb == "revert" and "HEAD" in words and self._in_last_commit:
                undone.append(self._in_last_commit)
                self._in_last_commit = None
            else:
                edits = [self._uncommitted.pop(file) for file in self._discarded(verb, words)]
                undone += (edit for edit in edits if not self._is_trial(edit, step))
        self._last_command = step
        return min((edit for edit in undone if edit < step), default=None)

    def _discarded(self, verb: str, words: list[str]) -> list[str]:
        only_unstages = "--staged" in words and "--worktree" not in words
        if verb == "revert" or only_unstages or {"--ours", "--theirs", "-b"} & set(words):
            return []
        discards_all = "--hard" if verb == "reset" else "."
        if discards_all in words:
            return list(self._uncommitted)
        names = tuple(f"/{word.removeprefix('./').lstrip('/')}" for word in words)
        return [
            file for file in self._uncommitted if verb != "reset" and f"/{file}".endswith(names)
        ]

    def _is_trial(self, earlier: int, step: int) -> bool:
        """Such as breaking the code on purpose, to see a new test fail."""
        is_quick = step - earlier <= _STEPS_OF_A_TRIAL and self._is_one_turn(earlier, step)
        return is_quick and self._last_command > earlier

    def _is_ordinary(
        self, earlier: int, first: Replacement, step: int, change: Replacement
    ) -> bool:
        """A clean-up, a trial, a move, or a change that is set aside to be committed by itself."""
        return (
            change.is_cleanup()
            or self._is_trial(earlier, step)
            or (not (change.removed and change.added) and change.is_elsewhere(first))
            or (self._is_one_turn(earlier, step) and self._committed > earlier)
            or self._lives_on(earlier, step, change)
        )

    def _lives_on(self, earlier: int, step: int, change: Replacement) -> bool:
        """Whether edits nearby put in most of what this one takes out."""
        put_in: set[str] = set()
        has_run_something = False
        first = max(step - _STEPS_OF_A_MOVE, earlier)
        for number, near in enumerate(self._steps[first - 1 : step + _STEPS_OF_A_MOVE], first):
            if not self._is_one_turn(number, step):
                continue
            for call in near.tool_calls:
                others = list(_changes(call.arguments, with_new_files=True))
                is_soon = number <= step + _STEPS_OF_A_TRIAL
                has_run_something |= number > step and (
                    "commit" in (call.arguments_text() or "") or (is_soon and not others)
                )
                for other in others:
                    # The very edit that is undone moves nothing. Nor does making it once more,
                    # unless it was taken out for a commit or a trial.
                    is_moved = number > earlier and other.is_elsewhere(change)
                    if not change.undoes(other) or is_moved or has_run_something:
                        put_in |= other.added
        return 2 * sum(map(len, change.removed & put_in)) > sum(map(len, change.removed))

    def _is_one_turn(self, one: int, other: int) -> bool:
        return bisect(self._turns, one) == bisect(self._turns, other)


def _changes(arguments: Any, with_new_files: bool = False) -> Iterator[Replacement]:
    if isinstance(arguments, str) and PATCH_START in arguments:
        yield from _hunks(arguments)
    elif isinstance(arguments, dict):
        named = {plain_key(key): value for key, value in arguments.items()}
        for old, new in ((named.get(old), named.get(new)) for old, new in _PAIRS):
            if isinstance(old, str) and isinstance(new, str):
                yield _change(old.splitlines(), new.splitlines())
        if with_new_files and isinstance(whole := named.get("content"), str):
            yield _change([], whole.splitlines())
        for value in named.values():
            for each in value if isinstance(value, list) else [value]:
                yield from _changes(each)


def _hunks(patch: str) -> Iterator[Replacement]:
    """One patch changes many places, of which a later one may take back a single one."""
    parts = _FILE_OF_A_PATCH.split(patch)
    for file, body in zip(parts[1::2], parts[2::2], strict=True):
        for hunk in body.split("\n@@"):
            lines = hunk.split("\n")[1:]
            old = [line[1:] for line in lines if line.startswith(("-", " "))]
            new = [line[1:] for line in lines if line.startswith(("+", " "))]
            yield _change(old, new, file.strip())


def _change(old: list[str], new: list[str], file: str | None = None) -> Replacement:
    before, after = (frozenset(map(str.strip, lines)) - {""} for lines in (old, new))
    return Replacement(before - after, after - before, before & after, file)
