"""The columns of each table, and how their cells read."""

from ctxrot_pipeline.views.numbers import dollars, percent, score, step_range, whole
from ctxrot_pipeline.views.terminal.session import step_cost
from ctxrot_pipeline.views.tui.rows import Column, Row

_BAR = 8


def _started(row: Row) -> str | None:
    return f"{row['started_at']:%Y-%m-%d %H:%M}" if row["started_at"] else None


def _total_cost(row: Row) -> str | None:
    return dollars(row["cost_usd"], row["unpriced_calls"], row["cost_estimated"])


def _peak(row: Row) -> str | None:
    return whole(row["peak_context_tokens"], row["estimated_calls"] > 0)


def _rot(row: Row) -> str:
    return (whole(row["rot_score"]) or "n/a") + ("!" if row["flagged"] else " ")


def _bar(row: Row) -> str:
    return "█" * round((row["share"] or 0) * _BAR)


SESSIONS = (
    Column("Session", "session_id", 0, is_number=False),
    Column("Agent", "agent", 14, is_number=False),
    Column("Model", "model", 24, is_number=False, from_width=125),
    Column("State", "terminal_state", 12, is_number=False, from_width=100),
    Column("Started, UTC", "started_at", 16, _started),
    Column("Steps", "steps", 6, lambda row: whole(row["steps"])),
    Column("Peak", "peak_context_tokens", 9, _peak),
    Column("Cost", "cost_usd", 10, _total_cost),
    Column("Rot", "rot_score", 4, _rot),
)
SCORE = Column("Score", "score", 6, lambda row: score(row["score"]))
SPEND = (
    Column("Part", "part", 16, is_number=False),
    Column("Of", "name", 0, is_number=False),
    Column("Tokens", "tokens", 13, lambda row: whole(row["tokens"])),
    Column("Cost", "usd", 9, lambda row: dollars(row["usd"])),
    Column("Share", "share", 5, lambda row: percent(row["share"])),
    Column("", "share", _BAR, _bar, is_number=False),
)
FINDINGS = (
    Column("Finding", "kind", 20, is_number=False),
    Column("Steps", "step", 14, lambda row: step_range(row["step"], row["last_step"]), False),
    Column("Waste", "wasted_tokens", 11, lambda row: whole(row["wasted_tokens"])),
    Column("Cost", "wasted_usd", 9, lambda row: dollars(row["wasted_usd"])),
    Column("Evidence", "evidence", 0, is_number=False),
)
THREADS = (
    Column("Thread", "label", 0, is_number=False),
    Column("From step", "parent_step", 9, lambda row: whole(row["parent_step"]) or ""),
    Column("Steps", "steps", 6, lambda row: whole(row["steps"])),
    Column("Peak", "peak_context_tokens", 9, _peak),
    Column("Cost", "cost_usd", 10, _total_cost),
)
STEPS = (
    Column("Step", "step", 5),
    Column("Context", "", 9, lambda row: whole(row["context_tokens"], row["context_estimated"])),
    Column("Window", "", 6, lambda row: percent(row["window_fill"])),
    Column("Output", "", 7, lambda row: whole(row["output_tokens"], row["output_estimated"])),
    Column("Cost", "", 10, step_cost),
    Column("Overlap", "", 7, lambda row: score(row["ngram_jaccard"])),
    Column("Notes and tools", "notes", 0, is_number=False),
)
