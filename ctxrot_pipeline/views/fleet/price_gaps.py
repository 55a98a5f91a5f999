"""The models whose price is missing or only their maker's, and the lines that would set it."""

import json

import polars as pl

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.llm.rates import CACHE_RATES
from ctxrot_pipeline.views.fleet.model import Note, Run

_NAMED_IN_A_LINE, _MOST_NOTES = 3, 20
_HOW = "Price it in the config file, in dollars per million tokens, with the rates that apply:"
_UNPRICED = (pl.col("cost_source") == "unpriced") & pl.col("has_context")
# The other reason for an estimate is that the tokens were counted from text.
_AT_MAKERS_PRICE = pl.col("estimated_costs") > pl.col("estimated_calls")


def price_caveats(run: Run) -> list[str]:
    caveats = []
    if calls := run.summary.totals.unpriced_calls:
        names = _named(_calls_by_model(run, _UNPRICED))
        advice = f" Data quality has the lines that would price {names}." if names else ""
        caveats.append(f"Unpriced, and so not in the cost: {counted(calls, 'call')}.{advice}")
    if names := _named(_calls_by_model(run, _AT_MAKERS_PRICE)):
        caveats.append(f"Estimated at the maker's price, for lack of the reseller's: {names}.")
    return caveats


def price_notes(run: Run) -> list[Note]:
    gaps = {"without a price": _UNPRICED, "at its maker's price": _AT_MAKERS_PRICE}
    notes = [
        Note(model, f"{counted(calls, 'call')} {gap}. {_HOW}", _lines(model))
        for gap, which in gaps.items()
        for model, calls in _calls_by_model(run, which).items()
    ]
    return notes[:_MOST_NOTES]


def _calls_by_model(run: Run, which: pl.Expr) -> dict[str, int]:
    """The most used first."""
    usage = run.tables.usage.filter(which, pl.col("calls") > 0).drop_nulls("model")
    calls = usage.group_by("model").agg(pl.col("calls").sum())
    return dict(calls.sort("calls", "model", descending=[True, False]).rows())


def _named(models: dict[str, int]) -> str:
    names, others = ", ".join(list(models)[:_NAMED_IN_A_LINE]), len(models) - _NAMED_IN_A_LINE
    return f"{names} and {counted(others, 'other model')}" if others > 0 else names


def _lines(model: str) -> str:
    rates = (f"{name} = PRICE" for name in ("input", "output", *CACHE_RATES))
    return "\n".join([f"[models.{json.dumps(model, ensure_ascii=False)}]", *rates])
