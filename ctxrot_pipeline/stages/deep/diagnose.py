"""From tables to diagnoses: one path, for a fleet's flagged sessions and for a single one."""

from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.stages.deep.access import endpoints, require_access
from ctxrot_pipeline.stages.deep.consent import Consent
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.stages.deep.plan import Case, Plan, make_plan
from ctxrot_pipeline.stages.deep.runner import carry_out
from ctxrot_pipeline.stages.deep.throttle import Throttle
from ctxrot_pipeline.stages.read.texts import session_texts


def require_ready(config: RunConfig, consent: Consent) -> None:
    if not config.deep.dry_run:
        require_access(endpoints(config, consent.api_key), config.deep)


def diagnose_sessions(
    chosen: pl.DataFrame,
    tables: AnalysedTables,
    config: RunConfig,
    consent: Consent,
    saved: Path | None,
) -> tuple[Plan, Throttle]:
    models = endpoints(config, consent.api_key)
    plan = make_plan(chosen, tables, models, config.deep, saved)
    if config.deep.dry_run:
        consent.approves(plan)
        return plan, Throttle(config.deep)
    if plan.to_send and not consent.approves(plan):
        for case in plan.to_send:
            case.status, case.reason = "skipped", "It was not confirmed."
    redactor = config.redaction.redactor(*(each.api_key for each in models))

    def dossier(case: Case) -> Dossier:
        (text,) = session_texts(tables, [case.session_key], config).values()
        return Dossier(case.session_key, tables, text, redactor)

    return plan, carry_out(plan, dossier, saved)


def result_of(case: Case, config: RunConfig) -> dict[str, Any]:
    """The diagnosis as a dict, which has the keys of ctxrot's result among its own."""
    said = config.redaction.redactor().value(msgspec.to_builtins(case.diagnosis))
    return {**said, "session_id": case.session_id, "saved": case.status == "saved"}
