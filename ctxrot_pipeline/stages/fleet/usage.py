"""The steps added up by session, model, day and source of cost, for every total of calls."""

from collections.abc import Mapping
from functools import cache

import polars as pl

from ctxrot_pipeline.core.tables import known_sum, ratio

_OWN, _CONTEXT = ~pl.col("copied"), pl.col("context_tokens")
_REPORTS_CACHE = pl.col("cache_read_tokens").is_not_null() & ~pl.col("context_estimated")
# Null where none is known.
_AMOUNTS = ("context_tokens", "output_tokens", "cost_usd")
_COUNTS = {
    "calls": _OWN,
    "priced_calls": pl.col("cost_usd").is_not_null(),
    "unpriced_calls": pl.col("cost_source") == "unpriced",
    "estimated_calls": pl.col("context_estimated") | pl.col("output_estimated"),
    "estimated_costs": pl.col("cost_source") == "estimated",
    "floor_calls": pl.col("output_is_floor"),
    "failed_calls": pl.col("failed"),
    "uncounted_calls": ~pl.col("failed") & _CONTEXT.is_null(),
    "estimated_context_tokens": _CONTEXT * pl.col("context_estimated"),
    "cached_tokens": pl.col("cache_read_tokens") * _REPORTS_CACHE,
    "cacheable_tokens": _CONTEXT * _REPORTS_CACHE,
}


def usage_of(steps: pl.LazyFrame) -> pl.LazyFrame:
    """Copied calls count only in `copied_calls` and `has_context`."""
    own = {**{name: pl.col(name) for name in _AMOUNTS}, **_COUNTS}
    return (
        steps.with_columns(
            *(pl.when(_OWN).then(value).alias(name) for name, value in own.items()),
            has_context=_CONTEXT.is_not_null(),
        )
        .group_by("session_key", "model", "day", "cost_source", maintain_order=True)
        .agg(
            *(known_sum(pl.col(name)).alias(name) for name in _AMOUNTS),
            pl.col(*_COUNTS).sum(),
            pl.col("has_context").max(),
            copied_calls=(pl.col("copied") & ~pl.col("outside_window")).sum(),
        )
    )


@cache
def usage_totals() -> Mapping[str, pl.Expr]:
    """Over any group of those rows. They are what `ledger_totals` gives for its steps, and more."""
    sums = {name: pl.col(name).cast(pl.Int64).sum() for name in (*_COUNTS, "copied_calls")}
    return {
        **{name: known_sum(pl.col(name)) for name in _AMOUNTS},
        **sums,
        "cost_per_turn_usd": ratio(pl.col("cost_usd").sum(), sums["priced_calls"]),
        "cost_estimated": sums["estimated_costs"] > 0,
        "cache_hit_rate": ratio(sums["cached_tokens"], sums["cacheable_tokens"]),
    }
