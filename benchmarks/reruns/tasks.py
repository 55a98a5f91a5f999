"""What the scripted model does, in words that belong to no agent."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

# The server tells the threads apart by these. Every summary repeats the first.
MAIN_MARK, SUB_AGENT_MARK = "ticket-7041", "errand-2958"
# With a number after it, this shows which summary a context holds.
SUMMARY_MARK = "checkpoint-"
FAILING_COMMAND = "sh check.sh"
_WORDS = ("order", "price", "stock", "user", "queue", "item", "sent", "held", "late", "paid", "new")


@dataclass(frozen=True)
class Action:
    # A key of the agent's `tools`.
    tool: str
    arguments: dict[str, str] = field(default_factory=dict)
    fails: bool = False


@dataclass(frozen=True)
class Turn:
    """One start of the CLI. All but the first resume the session."""

    actions: Sequence[Action] = ()
    # In place of a prompt, the user types the agent's command for compacting.
    compacts: bool = False


@dataclass(frozen=True)
class Task:
    files: dict[str, str]
    turns: Sequence[Turn]
    of_sub_agent: Sequence[Action] = ()


_DELEGATION = (
    Action("delegate", {"PROMPT": f"For {SUB_AGENT_MARK}, look through notes.txt."}),
    Action("wait"),
)
_ERRAND = (
    Action("read", {"PATH": "notes.txt"}),
    Action("shell", {"COMMAND": "ls drafts"}, fails=True),
    Action("report"),
)


def repair() -> Task:
    """Failures, edits, a loop and a sub-agent, and then enough output to force a compaction."""
    dice = random.Random(0)
    logs = {f"log-{number}.txt": _text(dice, 14_000) for number in range(8)}
    files = {
        "rates.txt": "rate = 1\n",
        "notes.txt": _text(dice, 1_500),
        "check.sh": "echo 'FAILED: the rate is not 3'\nsleep 0.1\nexit 1\n",
    }
    work = [
        Action("read", {"PATH": "rates.txt"}),
        Action("edit", {"PATH": "rates.txt", "OLD": "rate = 1", "NEW": "rate = 2"}),
        Action("edit", {"PATH": "rates.txt", "OLD": "no such line", "NEW": "rate = 3"}, fails=True),
        Action("read", {"PATH": "missing.txt"}, fails=True),
        *_DELEGATION,
        # Qwen Code ends a session at the fifth.
        *[Action("shell", {"COMMAND": FAILING_COMMAND}, fails=True)] * 4,
    ]
    turns = [
        Turn(work),
        Turn([_showing(name, "shell") for name in logs]),
        Turn([Action("shell", {"COMMAND": "wc -l notes.txt"})]),
        Turn(compacts=True),
        Turn([Action("shell", {"COMMAND": "head -n 1 notes.txt"})]),
    ]
    return Task(files | logs, turns, _ERRAND)


def logs(seed: int, tools: Sequence[str], turns: int) -> Task:
    """Files of seeded sizes, which are shown one after another, by each of the tools in turn."""
    dice, count, smallest, largest = random.Random(seed), 40, 500, 30_000
    files = {
        # Squared, because short results are the common ones.
        f"log-{number:02}.txt": _text(
            dice, smallest + int((largest - smallest) * dice.random() ** 2)
        )
        for number in range(count)
    }
    actions = [_showing(name, tools[number % len(tools)]) for number, name in enumerate(files)]
    each = count // turns
    return Task(files, [Turn(actions[first : first + each]) for first in range(0, count, each)])


def delegation() -> Task:
    return Task({"notes.txt": _text(random.Random(0), 1_500)}, [Turn(_DELEGATION)], _ERRAND)


def prompt(number: int) -> str:
    return f"Do part {number + 1} of {MAIN_MARK} in this folder, and say what you found."


def summary(number: int) -> str:
    """In a shape that every agent accepts."""
    objective = f"## Objective\nGo on with {MAIN_MARK}, from {SUMMARY_MARK}{number}."
    body = f"{objective}\n\n{_text(random.Random(0), 4_000)}"
    return f"<summary><state_snapshot>\n{body}</state_snapshot></summary>"


def _showing(name: str, tool: str) -> Action:
    return Action(tool, {"COMMAND": f"cat {name}"} if tool == "shell" else {"PATH": name})


def _text(dice: random.Random, size: int) -> str:
    text = ""
    while len(text) < size:
        text += " ".join(dice.choices(_WORDS, k=14)) + "\n"
    return text[: size - 1] + "\n"
