"""From measured batches to finished tables: one path, for a fleet and for a single session."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.findings.detect import find
from ctxrot_pipeline.ingest.batch import measure
from ctxrot_pipeline.ingest.rows import RowBuffer
from ctxrot_pipeline.ledger.outcomes import Outcomes
from ctxrot_pipeline.ledger.reconcile import Tally, reconcile
from ctxrot_pipeline.metrics.activity import with_activity
from ctxrot_pipeline.metrics.budget import with_budget
from ctxrot_pipeline.metrics.continuity import projects
from ctxrot_pipeline.metrics.epochs import epochs
from ctxrot_pipeline.metrics.health import with_health
from ctxrot_pipeline.metrics.rot_score import with_rot_score
from ctxrot_pipeline.metrics.sessions import tool_impact, with_session_metrics
from ctxrot_pipeline.tables import DiagnosedTables, Tables
from ctxrot_pipeline.tokens import TokenCounter, prepare_counter
from ctxrot_pipeline.trace import Session


def finish_tables(
    batches: Tables, outcomes: Outcomes, config: RunConfig
) -> tuple[DiagnosedTables, Tally]:
    ledger, tally = _ledger(batches, outcomes, config)
    return diagnosed(ledger, config), tally


def diagnosed(ledger: Tables, config: RunConfig) -> DiagnosedTables:
    """With its findings, and all that follows from them."""
    steps = with_activity(ledger.steps, ledger.tool_calls, ledger.file_accesses)
    findings, steps = find(replace(ledger, steps=steps), config.thresholds)
    ledger = replace(ledger, steps=steps)
    sessions = with_health(ledger, findings, config.thresholds)
    sessions = with_budget(sessions, steps, config.budget)
    ledger = replace(ledger, sessions=with_rot_score(sessions, steps, findings, config.thresholds))
    return DiagnosedTables(
        **vars(ledger),
        tools=tool_impact(sessions, ledger.tool_calls, ledger.messages),
        findings=findings,
        epochs=epochs(steps),
        projects=projects(ledger),
    )


def measure_sessions(sessions: Iterable[Session], config: RunConfig) -> Tables:
    """In memory, so for a few sessions only."""
    rows = RowBuffer(config)
    for position, session in enumerate(sessions):
        rows.add(session, key=f"{position:06x}")
    batch = measure(rows.tables(counter_for(config.tokenizer), []), config)
    return _ledger(batch, Outcomes(), config)[0]


def _ledger(batches: Tables, outcomes: Outcomes, config: RunConfig) -> tuple[Tables, Tally]:
    ledger, tally = reconcile(batches, outcomes, config)
    sessions = with_session_metrics(ledger.sessions, ledger.steps, config.thresholds)
    sessions = sessions.sort("started_at", "session_id", "session_key", nulls_last=True)
    return replace(ledger, sessions=sessions), tally


@cache
def counter_for(tokenizer: str) -> TokenCounter:
    """Cached, so that a loop over sessions waits for a missing tokenizer only once."""
    return prepare_counter(tokenizer, Limits().tokenizer_wait_seconds)


def analysis_result(tables: Tables) -> dict[str, Any]:
    """One session's tables under the keys, and with the rounding, of ctxrot's result."""
    session = tables.sessions.row(0, named=True)
    steps = tables.steps.filter(~pl.col("failed")).to_dicts()
    scores = ("ngram_jaccard", "sequence_similarity", "cumulative_max")
    repetition = [
        {"seq": step["step"], **{name: round(step[name], 3) for name in scores}}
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
