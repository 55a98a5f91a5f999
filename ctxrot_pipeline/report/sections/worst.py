"""The sessions to look at first, and how their contexts grew."""

from typing import Any

import polars as pl

from ctxrot_pipeline.display import counted
from ctxrot_pipeline.report import charts
from ctxrot_pipeline.report.model import Chart, Column, Run, Section, Table, session_anchor
from ctxrot_pipeline.report.numbers import dollars, percent, place, score, whole
from ctxrot_pipeline.trace import MAIN_THREAD

_LISTED = 10
_CHARTED = 6
_POINTS = 400


def worst_sessions(run: Run) -> Section | None:
    ranking = ("longest_streak", "repeating_steps", "peak_context_tokens", "session_key")
    sessions = run.tables.sessions.filter(pl.col("steps") > 0)
    ranked = sessions.sort(ranking, descending=True, nulls_last=True)
    focus = ranked.filter(pl.col("session_key").eq_missing(run.config.focus)).to_dicts()
    worst = ranked.head(_LISTED).to_dicts()
    charted = worst[:_CHARTED]
    worst += (session for session in focus if session not in worst)
    charted += (session for session in focus if session not in charted)
    if not worst:
        return None
    threshold = run.config.thresholds.repetition
    columns = [
        Column("Session", "name"),
        Column("Agent", "name"),
        Column("Steps", meaning="model calls"),
        Column("Streak", meaning="most repeating steps in a row"),
        Column("Onset", meaning="the first step that repeats"),
        Column("Overlap", meaning="highest overlap of two consecutive replies, from 0 to 1"),
        Column("Peak context", meaning="most tokens that one call read"),
        Column("Window", meaning="how much of the context window that filled"),
        Column("Cost"),
        Column("Outcome", "word"),
    ]
    drawn = (_chart(run, session, rank) for rank, session in enumerate(charted, start=1))
    return Section(
        "Worst sessions",
        f"A step repeats when its three-word sequences overlap the previous reply's by more than "
        f"{threshold}. Sessions are ranked by their longest streak of such steps, then by their "
        "number, then by peak context. Dots on the charts mark them. Repetition is a reason to "
        "look, not proof of a fault: rewriting one script several times repeats too.",
        Table(columns, [_row(session) for session in worst]),
        [chart for chart in drawn if chart],
    )


def _row(session: dict[str, Any]) -> list[str | None]:
    estimated = session["estimated_calls"] > 0
    is_scored = session["max_repetition"] is not None
    return [
        session["session_id"],
        session["agent"],
        whole(session["steps"]),
        whole(session["longest_streak"]),
        whole(session["onset_iteration"]) or ("none" if is_scored else None),
        score(session["max_repetition"]),
        whole(session["peak_context_tokens"], estimated),
        percent(session["peak_window_fill"]),
        dollars(session["cost_usd"], session["unpriced_calls"], session["cost_estimated"]),
        {True: "success", False: "failure"}.get(session["success"]),
    ]


def _chart(run: Run, session: dict[str, Any], rank: int) -> Chart | None:
    steps = run.tables.steps.filter(
        pl.col("session_key") == session["session_key"],
        pl.col("thread") == MAIN_THREAD,
        pl.col("context_tokens").is_not_null(),
    )
    if steps.is_empty():
        return None
    repeats = (pl.col("ngram_jaccard") > run.config.thresholds.repetition).fill_null(False)
    points = (
        steps.group_by(bucket=pl.int_range(pl.len()) * _POINTS // pl.len(), maintain_order=True)
        .agg(pl.col("step").last(), pl.col("context_tokens").max(), repeats=repeats.any())
        .drop("bucket")
    )
    first, last = steps["context_tokens"][0], steps["context_tokens"][-1]
    return Chart(
        f"growth-{rank}.svg",
        f"From {first:,} to {last:,} tokens in {counted(steps.height, 'step')} of the main thread.",
        charts.session_growth(points),
        session["session_id"],
        place(session["source_file"], session["source_line"], run.summary.inputs),
        session_anchor(session["session_key"]),
    )
