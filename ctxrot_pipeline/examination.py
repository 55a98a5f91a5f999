"""From tables to diagnoses: one path, for a fleet's flagged sessions and for a single one."""

from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ctxrot_pipeline.caller import Caller
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.deep.access import endpoints, require_access
from ctxrot_pipeline.deep.dossier import Dossier
from ctxrot_pipeline.deep.gate import Gate
from ctxrot_pipeline.deep.plan import Case, Plan, make_plan
from ctxrot_pipeline.deep.runner import carry_out
from ctxrot_pipeline.ingest.texts import session_texts
from ctxrot_pipeline.tables import DiagnosedTables


def require_ready(config: RunConfig, caller: Caller) -> None:
    if not config.deep.dry_run:
        require_access(endpoints(config, caller.api_key), config.deep)


def examine(
    chosen: pl.DataFrame,
    tables: DiagnosedTables,
    config: RunConfig,
    caller: Caller,
    saved: Path | None,
) -> tuple[Plan, Gate]:
    models = endpoints(config, caller.api_key)
    plan = make_plan(chosen, tables, models, config.deep, saved)
    if config.deep.dry_run:
        return plan, Gate(config.deep)
    if plan.to_send and not caller.approves(plan):
        for case in plan.to_send:
            case.status, case.reason = "skipped", "It was not confirmed."
    redactor = config.redaction.redactor(*(each.api_key for each in models))

    def dossier(case: Case) -> Dossier:
        (text,) = session_texts(tables, [case.session_key], config.limits).values()
        return Dossier(case.session_key, tables, text, redactor)

    return plan, carry_out(plan, dossier, saved)


def result_of(case: Case, config: RunConfig) -> dict[str, Any]:
    """With ctxrot's keys: `report`, `trajectory`, `session_id` and `missing_sections`."""
    said = config.redaction.redactor().value(msgspec.to_builtins(case.diagnosis))
    return {**said, "session_id": case.session_id, "saved": case.status == "saved"}
