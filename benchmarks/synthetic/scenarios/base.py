"""What every scenario supplies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..dice import Dice
from ..model import Action, Turn


@dataclass(frozen=True)
class Pitfalls:
    """The calls on which an agent of this kind gets stuck."""

    subject: str  # What it is trying to settle, as a noun phrase.
    checks: list[Action]  # Rewordings of one call, all with the same answer.
    change: Action  # A remedy that changes nothing.
    broken: Action  # Fails however often it is tried.
    reference: Action  # Reads a file that never changes.
    poll: Action  # Asks after a job that never moves.


class Scenario(ABC):
    """The content of one session."""

    agent: str
    system: str
    overhead_tokens: int
    task: str

    def __init__(self, dice: Dice, result_size: int) -> None:
        self.dice = dice
        self.result_size = result_size

    def size(self) -> int:
        """The length of the next sizeable tool result, in characters."""
        return self.result_size * self.dice.between(55, 145) // 100

    def progress(self, turns: int) -> list[Turn]:
        """Whole episodes of useful work, at least `turns` turns in all."""
        done: list[Turn] = []
        while len(done) < turns:
            done += self.episode()
        return done

    @abstractmethod
    def episode(self) -> list[Turn]:
        """A few turns that settle one part of the task, and that differ from all earlier ones."""

    @abstractmethod
    def answer(self, success: bool) -> str:
        """The closing message."""


class FallibleScenario(Scenario):
    """A scenario that can go wrong, or look as if it does."""

    @abstractmethod
    def pitfalls(self) -> Pitfalls: ...

    @abstractmethod
    def dump(self, characters: int) -> Turn:
        """An unfiltered request with a huge result."""

    @abstractmethod
    def page(self, number: int) -> Action:
        """One page of a long listing."""
