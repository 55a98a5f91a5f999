"""Which sessions to analyse, and what that is likely to cost."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from ctxrot_pipeline.config import DeepSettings
from ctxrot_pipeline.core.tables import Tables
from ctxrot_pipeline.stages.deep.access import Endpoint
from ctxrot_pipeline.stages.deep.diagnosis import Diagnosis, diagnosis_key, load

Status = Literal["planned", "done", "saved", "failed", "skipped"]

# A guess at a typical analysis, since the model decides how much it reads.
_LIKELY_ITERATIONS, _LIKELY_SUB_CALLS = 8, 5
_OPENING_TOKENS, _TOKENS_PER_ITERATION, _WRITTEN_TOKENS, _REPORT_TOKENS = 3_000, 2_000, 500, 2_000
_SUB_CALL_TOKENS = 6_000


@dataclass
class Case:
    session_key: str
    session_id: str
    steps: int
    rot_score: float | None
    status: Status
    # The name under which its diagnosis is saved.
    key: str = ""
    reason: str | None = None
    diagnosis: Diagnosis | None = None
    text_tokens: int = 0
    likely_tokens: int = 0
    likely_usd: float | None = None
    # What a failed analysis used.
    tokens: int = 0
    cost_usd: float | None = None
    cost_is_bound: bool | None = None


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    models: tuple[Endpoint, Endpoint]
    settings: DeepSettings

    @property
    def to_send(self) -> list[Case]:
        return [case for case in self.cases if case.status == "planned"]

    @property
    def likely_usd(self) -> float | None:
        return (
            sum(case.likely_usd or 0 for case in self.to_send)
            if all(each.rates for each in self.models)
            else None
        )


def make_plan(
    chosen: pl.DataFrame,
    tables: Tables,
    models: tuple[Endpoint, Endpoint],
    settings: DeepSettings,
    saved: Path | None,
) -> Plan:
    """Saved diagnoses count towards `max_sessions`, so that a rerun sends nothing new."""
    rows = chosen.select("session_key", "session_id", "steps", "rot_score").iter_rows()
    cases = [Case(key, name, steps, score, "planned") for key, name, steps, score in rows]
    for case in cases[settings.max_sessions :]:
        case.status, case.reason = (
            "skipped",
            f"It is not among the {settings.max_sessions:,} worst (--max-sessions).",
        )
    for case in cases[: settings.max_sessions]:
        case.key = diagnosis_key(case.session_key, tables, settings)
        diagnosis = load(saved, case.key)
        if diagnosis and not diagnosis.would_gain_from(settings.max_iters):
            case.status, case.diagnosis = "saved", diagnosis
        else:
            case.text_tokens = int(
                tables.messages.filter(session_key=case.session_key)["tokens"].sum()
            )
            _estimate(case, models, settings)
    return Plan(cases, models, settings)


def _estimate(case: Case, models: tuple[Endpoint, Endpoint], settings: DeepSettings) -> None:
    main, sub = models
    iterations = min(_LIKELY_ITERATIONS, settings.max_iters)
    requests = [
        (main, _OPENING_TOKENS + turn * _TOKENS_PER_ITERATION, _WRITTEN_TOKENS)
        for turn in range(iterations)
    ]
    requests.append((main, 0, _REPORT_TOKENS))
    requests += [(sub, min(case.text_tokens, _SUB_CALL_TOKENS), _WRITTEN_TOKENS)] * min(
        _LIKELY_SUB_CALLS, settings.max_calls
    )
    case.likely_tokens = sum(read + written for _, read, written in requests)
    if main.rates and sub.rates:
        case.likely_usd = sum(model.cost(read, written) for model, read, written in requests)
