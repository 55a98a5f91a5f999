"""The order in which the batches' tables become one ledger. It works on tables alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from ctxrot_pipeline.config import RunConfig, name_matches
from ctxrot_pipeline.ledger.compactions import with_compactions
from ctxrot_pipeline.ledger.copies import with_copied
from ctxrot_pipeline.ledger.duplicates import resolve_duplicates
from ctxrot_pipeline.ledger.filters import apply_filters
from ctxrot_pipeline.ledger.joining import join_pieces, missing_pieces
from ctxrot_pipeline.ledger.outcomes import Outcomes, with_outcomes
from ctxrot_pipeline.ledger.pricing import with_costs
from ctxrot_pipeline.ledger.sizes import with_scaled_tokens
from ctxrot_pipeline.ledger.windows import with_windows
from ctxrot_pipeline.problems import Code, Location, Problem, Severity
from ctxrot_pipeline.sources.files import path_text
from ctxrot_pipeline.tables import Tables, problems_frame
from ctxrot_pipeline.times import time_zone


@dataclass(frozen=True)
class Tally:
    accepted: int
    duplicate: int
    filtered_sessions: int


def reconcile(batches: Tables, outcomes: Outcomes, config: RunConfig) -> tuple[Tables, Tally]:
    tables = join_pieces(resolve_duplicates(batches))
    sessions, outcome_problems = with_outcomes(tables.sessions, outcomes)
    # Before filtering, so that a filter never changes which session owns a call.
    steps = with_costs(with_copied(tables.steps, sessions), sessions, config)
    steps = _with_days(with_windows(steps, sessions, config), sessions, config)
    problems = pl.concat(
        [
            tables.problems,
            problems_frame(
                [
                    *outcome_problems,
                    *missing_pieces(batches.sessions),
                    *_unused_settings(steps, config),
                ]
            ),
        ]
    )
    tables = replace(
        tables,
        sessions=sessions.drop("records", "recorded_total_usd", "compacts_at"),
        steps=steps,
        problems=_redacted(problems.sort("file", "line", maintain_order=True), config),
    )
    tables = with_compactions(apply_filters(tables, config.filters), config.thresholds)
    tables = replace(tables, messages=with_scaled_tokens(tables.messages, tables.steps))
    accepted = int(sessions["records"].sum())
    duplicate = int(batches.sessions["records"].sum()) - accepted
    return tables, Tally(accepted, duplicate, sessions.height - tables.sessions.height)


def _redacted(problems: pl.DataFrame, config: RunConfig) -> pl.DataFrame:
    """By the user's patterns. The built-in ones were applied where each value was quoted."""
    if not config.redaction.patterns:
        return problems
    redactor = config.redaction.redactor()
    messages = {text: redactor.text(text) for text in problems["message"].unique()}
    return problems.with_columns(pl.col("message").replace(messages))


def _unused_settings(steps: pl.DataFrame, config: RunConfig) -> Iterator[Problem]:
    models = steps["model"].drop_nulls().unique().to_list()
    location = Location(path_text(config.config_file) if config.config_file else "settings")
    for pattern in config.models:
        if not any(name_matches(model, pattern) for model in models):
            message = "No call's model matches this name; end it with * to match dated names too."
            yield Problem(
                location.child("models", pattern), Code.UNUSED_SETTING, message, Severity.WARNING
            )


def _with_days(steps: pl.DataFrame, sessions: pl.DataFrame, config: RunConfig) -> pl.DataFrame:
    moment = pl.coalesce("timestamp", "started_at")
    return (
        steps.join(
            sessions.select("session_key", "started_at"), on="session_key", maintain_order="left"
        )
        .with_columns(day=moment.dt.convert_time_zone(time_zone(config.timezone).key).dt.date())
        .drop("started_at")
    )
