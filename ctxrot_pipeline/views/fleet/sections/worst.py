"""The sessions to look at first."""

from typing import Any

from ctxrot_pipeline.stages.analyse.metrics.score_parts import SCORE_PARTS
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table, session_anchor
from ctxrot_pipeline.views.numbers import cost_of, percent, whole
from ctxrot_pipeline.views.session.figures import score_parts, waste_of

_LISTED = 10


def worst_sessions(run: Run) -> Section:
    worst = run.sessions.head(_LISTED).to_dicts()
    parts = "; ".join(f"{part.points} for {part.meaning}" for part in SCORE_PARTS)
    columns = [
        Column("Title", "message"),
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
    shown = slice(0 if any(session["title"] for session in worst) else 1, None)
    return Section(
        "Worst sessions",
        f"The rot score gives up to {parts}. The sum stops at 100. It never reads the outcome.",
        Table(
            columns[shown],
            [_row(session)[shown] for session in worst],
            links=[session_anchor(each["session_key"]) for each in worst],
        ),
    )


def _row(session: dict[str, Any]) -> list[str | None]:
    estimated = session["estimated_calls"] > 0
    return [
        session["title"],
        session["session_id"],
        session["agent"],
        whole(session["steps"]),
        session["severity"] and f"{session['rot_score']:.1f} ({session['severity']})",
        session["severity"] and (score_parts(session) or "-"),
        session["flag_reasons"] or "-",
        waste_of(session),
        whole(session["peak_context_tokens"], estimated),
        percent(session["peak_window_fill"]),
        cost_of(session),
        {True: "success", False: "failure"}.get(session["success"]),
    ]
