"""Seeded randomness that gives the same values on every Python version."""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_ALTERNATIVES = re.compile(r"\[([^\[\]]*\|[^\[\]]*)\]")


class Dice:
    """Builds on `Random.random` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def between(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def hex(self, digits: int) -> str:
        return "".join(self.pick("0123456789abcdef") for _ in range(digits))

    def say(self, *templates: str) -> str:
        """One of the templates, with each `[this|that]` settled."""
        return _ALTERNATIVES.sub(lambda match: self.pick(match[1].split("|")), self.pick(templates))


def fill(characters: int, line: Callable[[], str]) -> str:
    """Whole lines, until the text is at least `characters` long."""
    lines: list[str] = []
    while characters > 0:
        lines.append(line())
        characters -= len(lines[-1]) + 1
    return "\n".join(lines)
