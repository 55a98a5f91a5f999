"""The sessions to look at first, and how their contexts grew."""

from typing import Any

import polars as pl

from ctxrot_pipeline.display import counted
from ctxrot_pipeline.report import charts
from ctxrot_pipeline.report.model import Chart, Column, Run, Section, Table, session_anchor
from ctxrot_pipeline.report.numbers import dollars, percent, place, whole
from ctxrot_pipeline.score_parts import SCORE_PARTS
from ctxrot_pipeline.trace import MAIN_THREAD

_LISTED = 10
_CHARTED = 6
_POINTS = 400


def worst_sessions(run: Run) -> Section | None:
    ranking = ("flagged", "rot_score", "peak_context_tokens", "session_key")
    sessions = run.tables.sessions.filter(pl.col("steps") > 0)
    ranked = sessions.sort(ranking, descending=True, nulls_last=True)
    focus = ranked.filter(pl.col("session_key").eq_missing(run.config.focus)).to_dicts()
    worst = ranked.head(_LISTED).to_dicts()
    charted = worst[:_CHARTED]
    worst += (session for session in focus if session not in worst)
    charted += (session for session in focus if session not in charted)
    if not worst:
        return None
    parts = "; ".join(f"{part.points} for {part.meaning}" for part in SCORE_PARTS)
    columns = [
        Column("Session", "name"),
        Column("Agent", "name"),
        Column("Steps", meaning="model calls"),
        Column("Rot score"),
        Column("Made of", "word"),
        Column("Flagged for", "name"),
        Column("Waste"),
        Column("Peak context", meaning="most tokens that one call read"),
        Column("Window", meaning="how much of the context window that filled"),
        Column("Cost"),
        Column("Outcome", "word"),
    ]
    drawn = (_chart(run, session, rank) for rank, session in enumerate(charted, start=1))
    return Section(
        "Worst sessions",
        f"The rot score gives up to {parts}. It never reads the outcome. Dots on the charts mark "
        "steps that repeat.",
        Table(columns, [_row(session) for session in worst]),
        [chart for chart in drawn if chart],
    )


def _row(session: dict[str, Any]) -> list[str | None]:
    estimated = session["estimated_calls"] > 0
    return [
        session["session_id"],
        session["agent"],
        whole(session["steps"]),
        score_and_severity(session),
        score_parts(session),
        session["flag_reasons"] or "-",
        dollars(session["wasted_usd"]) or whole(session["wasted_tokens"]),
        whole(session["peak_context_tokens"], estimated),
        percent(session["peak_window_fill"]),
        dollars(session["cost_usd"], session["unpriced_calls"], session["cost_estimated"]),
        {True: "success", False: "failure"}.get(session["success"]),
    ]


def score_and_severity(session: dict[str, Any]) -> str | None:
    return session["severity"] and f"{session['rot_score']:.1f} ({session['severity']})"


def score_parts(session: dict[str, Any]) -> str | None:
    if session["rot_score"] is None:
        return None
    earned = ((part.name.replace("_", " "), session[part.column] or 0) for part in SCORE_PARTS)
    return ", ".join(f"{name} {points:.0f}" for name, points in earned if points > 0.5) or "-"


def _chart(run: Run, session: dict[str, Any], rank: int) -> Chart | None:
    steps = run.tables.steps.filter(
        pl.col("session_key") == session["session_key"],
        pl.col("thread") == MAIN_THREAD,
        pl.col("context_tokens").is_not_null(),
    )
    if steps.is_empty():
        return None
    repeats = (
        (pl.col("ngram_jaccard") > run.config.thresholds.repetition) | pl.col("redundant")
    ).fill_null(False)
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
