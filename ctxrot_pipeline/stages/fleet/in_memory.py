"""The stages without cache or files, for commands that look at a few sessions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.core.tables import REPETITION_SCORES, AnalysedTables, Tables
from ctxrot_pipeline.llm.tokens import TokenCounter, prepare_counter
from ctxrot_pipeline.stages.analyse.metrics.sessions import in_time_order
from ctxrot_pipeline.stages.analyse.order import ledger_of, with_findings
from ctxrot_pipeline.stages.fleet.budget import with_budget
from ctxrot_pipeline.stages.fleet.outlook import with_outlook
from ctxrot_pipeline.stages.read.batch import measure
from ctxrot_pipeline.stages.read.rows import RowBuffer
from ctxrot_pipeline.traces.model import Session


def analysed(ledger: Tables, config: RunConfig) -> AnalysedTables:
    """For sessions that are looked at alone, whatever their purpose."""
    ledger = replace(ledger, sessions=ledger.sessions.with_columns(in_rot_figures=True))
    tables = with_findings(ledger, config)
    sessions = with_outlook(tables.sessions, tables.steps.lazy(), config.thresholds)
    return replace(tables, sessions=with_budget(sessions, tables.steps, config.budget))


def measure_sessions(sessions: Iterable[Session], config: RunConfig) -> Tables:
    """In memory, so for a few sessions only."""
    rows = RowBuffer(config)
    for position, session in enumerate(sessions):
        rows.add(session, key=f"{position:06x}")
    ledger = ledger_of(measure(rows.tables(counter_for(config.tokenizer)), config), config)
    return replace(ledger, sessions=in_time_order(ledger.sessions.drop("records")))


@cache
def counter_for(tokenizer: str) -> TokenCounter:
    """Cached, so that a loop over sessions waits for a missing tokenizer only once."""
    return prepare_counter(tokenizer, Limits().tokenizer_wait_seconds)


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
