"""Short sessions of one repository in which the linter is not on the PATH, until a line says so."""

from ..dice import Dice
from ..model import Action, Turn
from .base import Scenario
from .coding import AREAS, NOUNS, Coding


class Tidying(Scenario):
    agent, system, overhead_tokens = Coding.agent, Coding.system, Coding.overhead_tokens

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.path = f"shop/{dice.pick(AREAS)}/{dice.pick(NOUNS)}.py"
        self.task = f"Tell me whether {self.path} passes the linter."

    def episode(self) -> list[Turn]:
        call = Action("bash", {"command": f"uv run ruff check {self.path}"}, "All checks passed!")
        return [Turn("I will run the linter from the project's environment.", call)]

    def answer(self, success: bool) -> str:
        return "The linter has no complaint about that module."


class StumblingTidying(Tidying):
    def episode(self) -> list[Turn]:
        error = "Exit code 127\nbash: line 1: ruff: command not found"
        call = Action("bash", {"command": f"ruff check {self.path}"}, error, failed=True)
        return [Turn("Linting it now.", call), *super().episode()]
