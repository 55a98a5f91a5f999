"""The columns of each table, and how their cells read."""

from collections.abc import Callable

from ctxrot_pipeline.core.tables import Row
from ctxrot_pipeline.views.numbers import cost_of, dollars, percent, score, span, whole
from ctxrot_pipeline.views.session.figures import peak_of
from ctxrot_pipeline.views.session.steps import step_context, step_cost, step_output
from ctxrot_pipeline.views.tui.rows import FrameColumn

_BAR = 8


def _started(row: Row) -> str | None:
    return f"{row['started_at']:%Y-%m-%d %H:%M}" if row["started_at"] else None


def _rot(row: Row) -> str:
    return (whole(row["rot_score"]) or "n/a") + ("!" if row["flagged"] else " ")


def _bar(row: Row) -> str:
    return "█" * round((row["share"] or 0) * _BAR)


def _called(row: Row) -> str:
    name = f"  tool {row['name'] or ''}" if row["call"] else row["name"] or "model"
    return name + (" (failed)" if row["failed"] else "")


def _time(row: Row) -> str | None:
    return f"{row['timestamp']:%H:%M:%S}" if row["timestamp"] else None


def _took(row: Row) -> str | None:
    return None if row["duration_ms"] is None else f"{row['duration_ms'] / 1000:,.2f} s"


def _of_a_model(text: Callable[[Row], str | None]) -> Callable[[Row], str | None]:
    """A tool call's cell stays empty."""
    return lambda row: "" if row["call"] else text(row)


SESSIONS = (
    FrameColumn("Session", "session_id", 0, is_number=False),
    FrameColumn(
        "Title", "title", 0, lambda row: row["title"] or "", is_number=False, from_width=140
    ),
    FrameColumn("Agent", "agent", 14, is_number=False),
    FrameColumn("Model", "model", 24, is_number=False, from_width=125),
    FrameColumn("State", "terminal_state", 12, is_number=False, from_width=100),
    FrameColumn("Started, UTC", "started_at", 16, _started),
    FrameColumn("Steps", "steps", 6, lambda row: whole(row["steps"])),
    FrameColumn("Peak", "peak_context_tokens", 9, peak_of),
    FrameColumn("Cost", "cost_usd", 10, cost_of),
    FrameColumn("Rot", "rot_score", 4, _rot),
)
SCORE = FrameColumn("Score", "score", 6, lambda row: score(row["score"]))
SPEND = (
    FrameColumn("Part", "part", 16, is_number=False),
    FrameColumn("Of", "name", 0, is_number=False),
    FrameColumn("Tokens", "tokens", 13, lambda row: whole(row["tokens"])),
    FrameColumn("Cost", "usd", 9, lambda row: dollars(row["usd"])),
    FrameColumn("Share", "share", 5, lambda row: percent(row["share"])),
    FrameColumn("", "share", _BAR, _bar, is_number=False),
)
FINDINGS = (
    FrameColumn("Finding", "title", 26, is_number=False),
    FrameColumn("Steps", "step", 14, lambda row: span(row["step"], row["last"]), False),
    FrameColumn("Cost", "cost", 0, is_number=False),
)
THREADS = (
    FrameColumn("Thread", "label", 28, is_number=False),
    FrameColumn("Calls", "about", 0, is_number=False),
)
FEED = (
    FrameColumn("Step", "step", 5),
    FrameColumn("UTC", "", 8, _of_a_model(_time)),
    FrameColumn("Call", "name", 0, _called, is_number=False),
    FrameColumn("Context", "", 9, _of_a_model(step_context)),
    FrameColumn("Output", "", 7, step_output),
    FrameColumn("Cost", "", 10, _of_a_model(step_cost)),
    FrameColumn("Took", "", 8, _took),
)
STEPS = (
    FrameColumn("Step", "step", 5),
    FrameColumn("Context", "", 9, step_context),
    FrameColumn("Window", "", 6, lambda row: percent(row["window_fill"])),
    FrameColumn("Output", "", 7, step_output),
    FrameColumn("Cost", "", 10, step_cost),
    FrameColumn("Overlap", "", 7, lambda row: score(row["ngram_jaccard"])),
    FrameColumn("Notes and tools", "notes", 0, is_number=False),
)
