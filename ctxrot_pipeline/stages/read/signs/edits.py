"""Finding edits that take back an earlier edit of the same file."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxrot_pipeline.stages.read.tool_calls.spelling import plain_key
from ctxrot_pipeline.traces.model import Session

_PAIRS = (("oldstring", "newstring"), ("oldstr", "newstr"), ("oldtext", "newtext"))
_FILE_OF_A_PATCH = re.compile(r"^\*\*\* \w+ File: .*$", re.MULTILINE)
_REMOVED_LINE, _ADDED_LINE = re.compile(r"\n-(.*)"), re.compile(r"\n\+(.*)")
# Adding these and taking them out again is how faults are found.
_DEBUGGING = re.compile(r"debug|print|console\.log|t\.log|temp|tmp", re.IGNORECASE)
_IMPORT = re.compile(r'(?:import|from|use|using|#include) |(?:\w+ )?"[\w./-]+"(?: //.*)?$')
_COMMIT = re.compile(r"git (?:-C \S+ )?commit")
_LEAST_CHARACTERS = 20
# Lines that another edit puts in within so many steps were moved, and not dropped.
_STEPS_OF_A_MOVE = 15


@dataclass(frozen=True, slots=True)
class LineEdit:
    removed: frozenset[str]
    added: frozenset[str]
    # The unchanged lines that the edit quotes, which tell where in the file it is.
    around: frozenset[str] = field(compare=False)

    def inverse(self) -> "LineEdit":
        return LineEdit(self.added, self.removed, self.around)

    def is_elsewhere(self, other: "LineEdit") -> bool:
        return bool(self.around and other.around and self.around.isdisjoint(other.around))

    def is_cleanup(self) -> bool:
        # Imports come and go with the code that uses them.
        only_imports = all(map(_IMPORT.match, self.removed | self.added))
        return only_imports or any(map(_DEBUGGING.search, self.removed))


class Edits:
    def __init__(self, session: Session) -> None:
        self._made: dict[tuple[str, LineEdit], tuple[int, LineEdit]] = {}
        self._turns = sorted(m.entered_step or 0 for m in session.messages if m.role == "user")
        self._committed = 0
        self._steps = session.steps

    def note_command(self, step: int, command: str) -> None:
        self._committed = step if _COMMIT.search(command) else self._committed

    def undone_step(self, step: int, place: str, arguments: Any) -> int | None:
        """Note an edit. Returns the step of the one that it reverses, if any."""
        undone = None
        for change in _changes(arguments):
            if sum(map(len, change.removed | change.added)) >= _LEAST_CHARACTERS:
                earlier, first = self._made.pop((place, change.inverse()), (step, change))
                if earlier != step and not self._is_ordinary(earlier, first, step, change):
                    undone = earlier
                self._made[place, change] = step, change
        return undone

    def _is_ordinary(self, earlier: int, first: LineEdit, step: int, change: LineEdit) -> bool:
        """Whether the undoing is a clean-up, a move, or sets a change aside for its own commit."""
        return (
            change.is_cleanup()
            or (not change.removed and change.is_elsewhere(first))
            or (self._is_one_turn(earlier, step) and self._committed > earlier)
            or self._lives_on(earlier, step, change)
        )

    def _lives_on(self, earlier: int, step: int, change: LineEdit) -> bool:
        """Whether edits nearby put in most of what this one takes out."""
        put_in: set[str] = set()
        has_committed = False
        first = max(step - _STEPS_OF_A_MOVE, earlier)
        for number, near in enumerate(self._steps[first - 1 : step + _STEPS_OF_A_MOVE], first):
            for call in near.tool_calls if self._is_one_turn(number, step) else ():
                has_committed |= number > step and bool(_COMMIT.search(call.arguments_text() or ""))
                for other in _changes(call.arguments, with_new_files=True):
                    # The very edit that is undone, or made once more, moves nothing.
                    is_moved = number > earlier and other.is_elsewhere(change)
                    if other != change.inverse() or is_moved or has_committed:
                        put_in |= other.added
        return 2 * sum(map(len, change.removed & put_in)) > sum(map(len, change.removed))

    def _is_one_turn(self, one: int, other: int) -> bool:
        return bisect(self._turns, one) == bisect(self._turns, other)


def _changes(arguments: Any, with_new_files: bool = False) -> Iterator[LineEdit]:
    if isinstance(arguments, str) and arguments.startswith("*** Begin Patch"):
        for patch in _FILE_OF_A_PATCH.split(arguments)[1:]:
            yield _change(_REMOVED_LINE.findall(patch), _ADDED_LINE.findall(patch))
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


def _change(old: list[str], new: list[str]) -> LineEdit:
    before, after = (frozenset(map(str.strip, lines)) - {""} for lines in (old, new))
    return LineEdit(before - after, after - before, before & after)
