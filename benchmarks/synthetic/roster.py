"""Who is in the fleet. It is a table, not a draw, so that every seed covers every case."""

from dataclasses import dataclass
from itertools import cycle, islice, zip_longest

from . import behaviours as does, writers
from .harnesses import REPL, Harness
from .model import Quirk
from .providers import GPT_4O_MINI, GPT_5_MINI, HAIKU, PRIVATE, SONNET, Model
from .scenarios.analytics import Analytics
from .scenarios.base import Scenario
from .scenarios.coding import Coding
from .scenarios.feedback import Feedback
from .scenarios.research import Research
from .scenarios.support import Support
from .scenarios.tidying import StumblingTidying, Tidying


@dataclass(frozen=True)
class Plan:
    scenario: type[Scenario]
    model: Model
    turns: int  # Roughly: episodes are never cut short, and the ending comes on top.
    behaviour: does.Behaviour = does.HEALTHY
    quirk: Quirk | None = None
    harness: Harness | None = None  # Where it is not the format's usual one.
    day: int | None = None  # Counted from the fleet's first, where it is not left to chance.


@dataclass(frozen=True)
class Destination:
    format: writers.Format
    file_name: str  # A `*` stands for the session's id.
    result_size: int  # Typical characters of a tool result. Only compressed files afford many.
    plans: tuple[Plan, ...]


def _file(format: writers.Format, name: str, result_size: int, *plans: Plan) -> Destination:
    return Destination(format, name, result_size, plans)


ROSTER = (
    _file(
        writers.OPENTRACES,
        "short-runs.jsonl",
        900,
        Plan(Coding, SONNET, 9, quirk=Quirk.SUBAGENT),
        Plan(Research, HAIKU, 10, quirk=Quirk.TWO_GENERATIONS),
        Plan(Analytics, HAIKU, 2),
    ),
    _file(
        writers.OPENTRACES,
        "long-runs.jsonl.zst",
        9_000,
        Plan(Coding, SONNET, 68, does.EXACT_LOOP),
        Plan(Coding, SONNET, 58),
        Plan(Research, SONNET, 64),
        Plan(Research, HAIKU, 62, does.COLLAPSE),
        Plan(Coding, SONNET, 30, does.BLOAT),
        Plan(Research, SONNET, 60, does.PARAPHRASED_LOOP),
        Plan(Analytics, SONNET, 30),
    ),
    _file(
        writers.OPENAI,
        "support.jsonl",
        400,
        Plan(Support, PRIVATE, 6),
        Plan(Support, PRIVATE, 12),
        Plan(Support, PRIVATE, 26, does.POLLING),
        Plan(Support, PRIVATE, 3),
    ),
    _file(
        writers.OPENAI,
        "analysis.jsonl.gz",
        8_000,
        Plan(Analytics, GPT_5_MINI, 24, does.BLOAT),
        Plan(Analytics, GPT_5_MINI, 52),
        Plan(Research, GPT_5_MINI, 28, does.PAGING),
        Plan(Analytics, GPT_5_MINI, 62, does.POLLING),
        Plan(Research, GPT_4O_MINI, 44, does.REREADING),
    ),
    _file(
        writers.MINI_SWE,
        "*.traj.json",
        900,
        Plan(Coding, GPT_5_MINI, 6),
        Plan(Coding, GPT_5_MINI, 11, does.PAGING),
    ),
    _file(
        writers.MINI_SWE,
        "*.traj.json.gz",
        8_000,
        Plan(Coding, GPT_5_MINI, 60, does.FAILING_RETRIES),
        Plan(Coding, GPT_5_MINI, 34),
        Plan(Coding, GPT_4O_MINI, 50, does.COLLAPSE),
    ),
    _file(
        writers.STORE,
        "ctxrot.db",
        600,
        Plan(Research, GPT_4O_MINI, 5),
        Plan(Research, GPT_4O_MINI, 9, does.EXACT_LOOP),
        Plan(Analytics, GPT_5_MINI, 10, quirk=Quirk.NO_CONTENT),
        Plan(Research, GPT_4O_MINI, 4, quirk=Quirk.ERRORED),
        Plan(Analytics, GPT_5_MINI, 4, quirk=Quirk.UNFINISHED),
        Plan(Feedback, GPT_5_MINI, 6, harness=REPL),
    ),
    _file(
        writers.DIALECT,
        "export.jsonl",
        900,
        Plan(Research, GPT_5_MINI, 6),
        Plan(Analytics, GPT_4O_MINI, 9, does.PARAPHRASED_LOOP),
        Plan(Analytics, GPT_5_MINI, 4),
    ),
    _file(
        writers.NATIVE_EXPORT,
        "export.jsonl",
        900,
        Plan(Analytics, SONNET, 6),
        Plan(Analytics, GPT_4O_MINI, 12, does.CYCLE),
        Plan(Research, GPT_4O_MINI, 2),
    ),
    _file(
        writers.TAU_BENCH,
        "results.json",
        300,
        Plan(Support, GPT_4O_MINI, 6),
        Plan(Support, GPT_4O_MINI, 18, does.FAILING_RETRIES),
        Plan(Support, GPT_4O_MINI, 3),
        Plan(Support, GPT_4O_MINI, 9),
        Plan(Support, GPT_4O_MINI, 20, does.CYCLE),
        Plan(Support, GPT_4O_MINI, 12),
        Plan(Support, GPT_4O_MINI, 9, does.PAGING),
        Plan(Support, GPT_4O_MINI, 6),
    ),
    _file(writers.INVALID, "faulty-records.jsonl", 300, Plan(Analytics, HAIKU, 2)),
    _file(
        writers.CLAUDE_CODE,
        f"{writers.claude_code.PROJECT}/*.jsonl",
        2_500,
        Plan(Coding, SONNET, 13, quirk=Quirk.SUBAGENT),
        Plan(Coding, HAIKU, 60, does.CYCLE),
        Plan(Coding, HAIKU, 7),
        Plan(Coding, SONNET, 56, does.REREADING),
        Plan(Coding, HAIKU, 24),
        Plan(Research, HAIKU, 18),
    ),
    _file(
        writers.ATIF,
        "*/trajectory.json",
        2_000,
        Plan(Coding, GPT_4O_MINI, 9),
        Plan(Research, GPT_4O_MINI, 64, does.EXACT_LOOP),
        Plan(Research, GPT_5_MINI, 20),
    ),
    # Short, because every chat span repeats the whole history.
    _file(
        writers.OTEL,
        "*.json",
        400,
        Plan(Support, GPT_4O_MINI, 3),
        Plan(Analytics, GPT_4O_MINI, 6),
        Plan(Support, GPT_4O_MINI, 9),
    ),
    _file(
        writers.ANTHROPIC,
        "conversations.jsonl",
        1_500,
        Plan(Support, HAIKU, 6),
        Plan(Analytics, HAIKU, 56, does.FAILING_RETRIES),
        Plan(Analytics, SONNET, 12, does.PAGING),
    ),
)

# A lesson that stops. These come last in the deck, since they only mean something together.
LESSON = _file(
    writers.CLAUDE_CODE,
    f"{writers.claude_code.PROJECT}/*.jsonl",
    300,
    *(Plan(StumblingTidying, HAIKU, 1, day=day) for day in (0, 2, 3, 7, 9)),
    *(Plan(Tidying, HAIKU, 1, day=day) for day in (10, 11, 14, 16, 18, 21, 23)),
)


def assign(sessions: int) -> dict[Destination, list[tuple[int, Plan]]]:
    """Numbered plans for each file, dealt in rounds so that small fleets have every format too."""
    columns = [[(destination, plan) for plan in destination.plans] for destination in ROSTER]
    deck = [entry for row in zip_longest(*columns) for entry in row if entry]
    deck += [(LESSON, plan) for plan in LESSON.plans]
    assigned: dict[Destination, list[tuple[int, Plan]]] = {}
    for number, (destination, plan) in enumerate(islice(cycle(deck), sessions), start=1):
        assigned.setdefault(destination, []).append((number, plan))
    return assigned
