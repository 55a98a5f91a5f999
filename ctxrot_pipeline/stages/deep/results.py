"""The analyses of a run as a table, and their sum."""

from typing import Any

import msgspec
import polars as pl

from ctxrot_pipeline.core.tables import DIAGNOSES, frame
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.deep.brief import CAUSE_KINDS
from ctxrot_pipeline.stages.deep.plan import Case, Plan
from ctxrot_pipeline.stages.deep.throttle import Throttle
from ctxrot_pipeline.stages.fleet.summary import DeepRun


def diagnoses_table(cases: list[Case], redactor: Redactor) -> pl.DataFrame:
    return frame([_row(case, redactor) for case in cases], DIAGNOSES)


def _row(case: Case, redactor: Redactor) -> dict[str, Any]:
    # Again, since it may have been saved before a pattern was added.
    said = redactor.value(msgspec.to_builtins(case.diagnosis)) if case.diagnosis else {}
    kinds = [_kind(cause) for cause in said["causes"]] if said else None
    return {**dict.fromkeys(DIAGNOSES), **vars(case), **said, "cause_kinds": kinds}


def _kind(cause: str) -> str:
    named = cause.partition(":")[0].strip(" *`'\"").lower().replace(" ", "_").replace("-", "_")
    return named if named in CAUSE_KINDS else "other"


def deep_summary(plan: Plan, throttle: Throttle) -> DeepRun:
    statuses = [case.status for case in plan.cases]
    is_priced = all(each.rates for each in plan.models)
    return DeepRun(
        plan.models[0].model,
        plan.models[1].model,
        {status: statuses.count(status) for status in dict.fromkeys(statuses)},
        throttle.requests,
        throttle.tokens,
        throttle.spent_usd if is_priced else None,
        throttle.doubtful_usd,
        plan.settings.budget_usd,
        throttle.stopped,
    )
