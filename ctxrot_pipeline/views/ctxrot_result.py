"""A session under the keys of ctxrot's result."""

from typing import Any

import polars as pl

from ctxrot_pipeline.core.tables import REPETITION_SCORES, Tables


def analysis_result(tables: Tables) -> dict[str, Any]:
    """One session's tables under the keys, and with the rounding, of ctxrot's result."""
    session = tables.sessions.row(0, named=True)
    steps = tables.steps.filter(~pl.col("failed")).to_dicts()
    repetition = [
        {"seq": step["step"], **{name: round(step[name], 3) for name in REPETITION_SCORES}}
        for step in steps
        if step["ngram_jaccard"] is not None
    ]
    summary = {
        "repetition_detected": session["onset_iteration"] is not None,
        "onset_iteration": session["onset_iteration"],
        "max_repetition": _rounded(session["max_repetition"], 3),
        "terminal_state": session["terminal_state"],
    }
    if len(steps) > 1:
        summary |= {n: _rounded(session[n], 4) for n in ("initial_efficiency", "final_efficiency")}
    return {
        "has_content": session["has_content"],
        "repetition": repetition if session["has_content"] else None,
        "efficiency": [_efficiency(step) for step in steps],
        "summary": summary,
        "session": {
            "id": session["session_id"],
            **{n: session[n] and session[n].isoformat() for n in ("started_at", "ended_at")},
            "model": session["model"],
            "mode": session["agent"],
            "terminal_state": session["terminal_state"],
        },
    }


def _efficiency(step: dict[str, Any]) -> dict[str, Any]:
    row = {
        "seq": step["step"],
        "prompt_tokens": step["context_tokens"],
        "completion_tokens": step["output_tokens"],
        "efficiency_ratio": _rounded(step["efficiency_ratio"], 4),
    }
    is_estimated = step["context_estimated"] or step["output_estimated"]
    return {**row, "estimated": True} if is_estimated else row


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
