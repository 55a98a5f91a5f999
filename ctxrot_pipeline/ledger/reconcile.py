"""The order in which the batches' tables become one ledger. It works on tables alone."""

from dataclasses import dataclass, replace

import polars as pl

from ctxrot_pipeline.config import Filters
from ctxrot_pipeline.ledger.duplicates import resolve_duplicates, with_copied
from ctxrot_pipeline.ledger.filters import apply_filters
from ctxrot_pipeline.ledger.outcomes import Outcomes, with_outcomes
from ctxrot_pipeline.ledger.pricing import with_costs, with_windows
from ctxrot_pipeline.tables import Tables, problems_frame


@dataclass(frozen=True)
class Tally:
    accepted: int
    duplicate: int
    filtered_sessions: int


def reconcile(batches: Tables, outcomes: Outcomes, filters: Filters) -> tuple[Tables, Tally]:
    tables = resolve_duplicates(batches)
    sessions, outcome_problems = with_outcomes(tables.sessions, outcomes)
    # Before filtering, so that a filter never changes which session owns a call.
    steps = with_windows(with_costs(with_copied(tables.steps, sessions), sessions))
    problems = pl.concat([tables.problems, problems_frame(outcome_problems)])
    tables = replace(
        tables,
        sessions=sessions.drop("records", "recorded_total_usd"),
        steps=steps,
        problems=problems.sort("file", "line", maintain_order=True),
    )
    tables = apply_filters(tables, filters)
    accepted = int(sessions["records"].sum())
    duplicate = int(batches.sessions["records"].sum()) - accepted
    return tables, Tally(accepted, duplicate, sessions.height - tables.sessions.height)
