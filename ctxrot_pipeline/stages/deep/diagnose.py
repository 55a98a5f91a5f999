"""From cases to diagnoses: one path, for a fleet's sessions and for a single one."""

from pathlib import Path
from typing import Any

import msgspec

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.deep.access import endpoints, require_access
from ctxrot_pipeline.stages.deep.choosing import add_passing_runs
from ctxrot_pipeline.stages.deep.consent import Consent
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.stages.deep.plan import Case, Plan, analysis_estimate
from ctxrot_pipeline.stages.deep.runner import carry_out
from ctxrot_pipeline.stages.deep.saved import Saved
from ctxrot_pipeline.stages.deep.sources import Sources
from ctxrot_pipeline.stages.deep.throttle import Throttle


def require_ready(config: RunConfig, consent: Consent) -> None:
    if not config.deep.dry_run:
        require_access(endpoints(config, consent.api_key), config.deep)


def diagnose_session(
    key: str, sources: Sources, config: RunConfig, consent: Consent, folder: Path | None
) -> Case:
    saved = Saved(folder)
    (session,) = sources.sessions.filter(session_key=key).to_dicts()
    case = Case.of(session, "planned")
    case.take(sources.saved_diagnoses(saved, config.deep, only=key).get(key), config.deep)
    plan = Plan([case], endpoints(config, consent.api_key), config.deep)
    diagnose_cases(plan, sources, config, consent, saved)
    return case


def diagnose_cases(
    plan: Plan, sources: Sources, config: RunConfig, consent: Consent, saved: Saved
) -> Throttle | None:
    """Asks, and sets each case's status. None means that nothing may be sent."""
    keys = [case.session_key for case in plan.to_send]
    tables = sources.tables(keys)
    add_passing_runs(plan.to_send, sources.sessions, tables)
    for case in plan.to_send:
        case.text_tokens = int(tables.messages.filter(session_key=case.session_key)["tokens"].sum())
        likely = analysis_estimate(plan.models, plan.settings, case.text_tokens)
        case.likely_tokens, case.likely_usd = likely
    if plan.settings.dry_run:
        consent.approves(plan)
        return None
    if (plan.to_send or plan.concludes) and not consent.approves(plan):
        for case in plan.to_send:
            case.status, case.reason = "skipped", "It was not confirmed."
        return None
    if passing := [case.passing_key for case in plan.to_send if case.passing_key]:
        tables = sources.tables([*keys, *passing])
    redactor = redactor_for(plan, config)

    def dossier(case: Case) -> Dossier:
        return Dossier(case.session_key, tables, config, redactor, case.passing_key)

    return carry_out(plan, dossier, saved)


def redactor_for(plan: Plan, config: RunConfig) -> Redactor:
    return config.redaction.redactor(*(each.api_key for each in plan.models))


def result_of(case: Case, config: RunConfig) -> dict[str, Any]:
    """The diagnosis as a dict, which has the keys of ctxrot's result among its own."""
    said = config.redaction.redactor().value(msgspec.to_builtins(case.diagnosis))
    del said["content_key"]
    names = {"session_id": case.session_id, "session_key": case.session_key}
    return {**said, **names, "saved": case.status == "saved"}
