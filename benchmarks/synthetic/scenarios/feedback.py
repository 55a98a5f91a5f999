"""An agent in a Python REPL that has the model read survey comments in batches."""

from itertools import cycle

from ..dice import Dice, fill
from ..model import Action, Script, Turn
from .base import Scenario

SCREENS = ("checkout", "search", "sign-in", "order history", "settings", "returns")
COMPLAINTS = ("loads slowly", "forgets what I typed", "is hard to read", "logs me out")


class Feedback(Scenario):
    agent = "feedback-miner"
    system = (
        "The variable `comments` holds more survey answers than you can read. Explore it with "
        "Python, pass small batches to `llm_query`, and call `SUBMIT` with your conclusion."
    )
    overhead_tokens = 0
    task = "What do people dislike most about the new app, screen by screen?"

    def __init__(self, dice: Dice, result_size: int) -> None:
        super().__init__(dice, result_size)
        self.screens = cycle(dice.shuffled(SCREENS))
        self.themes: list[str] = []

    def episode(self) -> list[Turn]:
        screen, complaint = next(self.screens), self.dice.pick(COMPLAINTS)
        self.themes.append(f"{screen} ('{complaint}')")
        select = f"batch = comments.mentioning({screen!r})\nprint(len(batch))"
        ask = f"for part in batch.sample(2):\n    print(llm_query(f'Fault in {screen}? {{part}}'))"
        helpers = (self._query(screen, complaint), self._query(screen, complaint))
        answers = "\n".join(helper.turns[0].text for helper in helpers)
        count = self.dice.between(80, 900)
        counting = self.dice.say(
            f"[How many|What share of the] comments [are about|touch on] {screen}?",
            f"[Collecting|Pulling out] what people [say|write] about {screen}.",
        )
        asking = self.dice.say(
            f"{count} is [too many to print|more than fits here], so I [delegate|hand on] samples.",
            f"Two [samples|slices] of these {count} [should|ought to] show the main theme.",
        )
        return [
            Turn(counting, Action("python", {}, str(count), command=select)),
            Turn(asking, Action("python", {}, answers, command=ask), helpers=helpers),
        ]

    def answer(self, success: bool) -> str:
        return f"The main complaints concern {', '.join(self.themes)}."

    def _query(self, screen: str, complaint: str) -> Script:
        comments = fill(self.size(), lambda: f"The {screen} page {self.dice.pick(COMPLAINTS)}.")
        reply = self.dice.say(
            f"[Most|Many] of these say '{complaint}'.",
            f"The [commonest|leading] remark on {screen} is '{complaint}'.",
        )
        return Script("", f"Fault in {screen}? {comments}", (Turn(reply),))
