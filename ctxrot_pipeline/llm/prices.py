"""Calls at their listed prices. Rates are looked up once, and applied in Polars."""

from dataclasses import fields
from datetime import UTC, datetime

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import TIME, Columns, frame, joined, ratio
from ctxrot_pipeline.llm import catalog
from ctxrot_pipeline.llm.rates import (
    CACHE_RATES,
    PRICE_PERIOD_MINUTES,
    Rates,
    billed_tokens,
    cost_of_call,
)

# Calls without a time have the prices of this moment.
_LOADED_AT = datetime.now(UTC)
PRICES = ("fresh_price", "cached_price", "output_price")
_TIER: Columns = {
    **{rate.name: pl.Int64 if rate.type is int else pl.Float64 for rate in fields(Rates)},
    "up_to": pl.Int64,
}


_READ, _WRITE = pl.col("cache_read_tokens"), pl.col("cache_write_tokens")
_WRITE_1H = pl.min_horizontal("cache_write_1h_tokens", _WRITE)
_UNCACHED = pl.col("context_tokens") - _READ
_TOKENS = billed_tokens(pl.col("context_tokens"), _READ, _WRITE, _WRITE_1H, pl.col("output_tokens"))
_OF_UNCACHED = sum(
    (_TOKENS[name] * pl.col(name) for name in ("input", "cache_write", "cache_write_1h")), pl.lit(0)
)
_COMPUTED = cost_of_call(pl.col, _TOKENS)
# A missing cache rate leaves a call unpriced only if the call has such tokens.
_NEEDED_RATES = [
    pl.coalesce(name, pl.when(_TOKENS[name] == 0).then("input")) for name in CACHE_RATES
]


class PriceList:
    """Prices calls repeatedly, as a replay does. Each call's `tariff` is looked up once."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        # A tariff is the row of its lowest tier, which its other tiers follow.
        self._tariffs: dict[tuple[Rates, ...], int] = {}
        self._tiers = frame([], _TIER)

    def with_tariffs(self, steps: pl.DataFrame) -> pl.DataFrame:
        moment = pl.coalesce("timestamp", "started_at", pl.lit(_LOADED_AT, TIME))
        keys = steps.select(
            pl.col("priced_as").alias("model"),
            moment.dt.truncate(f"{PRICE_PERIOD_MINUTES}m").alias("period"),
            pl.col("service_tier", "region").fill_null(""),
        )
        asked = keys.drop_nulls().unique()
        tariffs = pl.Series([self._tariff(*key) for key in asked.iter_rows()], dtype=pl.UInt32)
        found = joined(keys, asked.with_columns(tariff=tariffs), keys.columns)
        return steps.with_columns(found["tariff"])

    def tariff_of_today(self, model: str) -> int | None:
        return self._tariff(model, _LOADED_AT, "", "")

    def costs(self, steps: pl.DataFrame) -> pl.Series:
        """Each call's cost, or null if it is unpriced."""
        return self._at_their_rates(steps).select(_COMPUTED).to_series()

    def prices(self, steps: pl.DataFrame) -> pl.DataFrame:
        """For each row, its `computed` cost, `search_fee` and `PRICES`. Null if unpriced."""
        return self._at_their_rates(steps).select(
            computed=_COMPUTED,
            search_fee=pl.col("per_thousand_searches") / 1e3,
            fresh_price=ratio(_OF_UNCACHED, _UNCACHED).fill_null(pl.col("input")),
            cached_price="cache_read",
            output_price="output",
        )

    def _tariff(self, model: str, period: datetime, service_tier: str, region: str) -> int | None:
        model = catalog.makers_name(self._config, model) or model
        tiers = catalog.rates_in_force(self._config, model, period, service_tier, region)
        if tiers and tiers not in self._tariffs:
            self._tariffs[tiers] = self._tiers.height
            limits = [*(tier.above for tier in tiers[1:]), None]
            rows = [
                {**vars(tier), "up_to": limit} for tier, limit in zip(tiers, limits, strict=True)
            ]
            self._tiers = self._tiers.vstack(frame(rows, _TIER)).rechunk()
        return self._tariffs.get(tiers)

    def _at_their_rates(self, steps: pl.DataFrame) -> pl.DataFrame:
        tiers, context = self._tiers, steps["context_tokens"]
        row = steps.select(pl.when(pl.col("context_tokens") > 0).then("tariff")).to_series()
        while (is_over := context > tiers["up_to"].gather(row)).any():
            row += is_over.fill_null(False)
        counts = steps.select(
            "context_tokens",
            "output_tokens",
            pl.col("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens").fill_null(0),
        )
        rates = tiers.select(pl.exclude("above", "up_to").gather(row))
        return counts.hstack(rates).with_columns(_NEEDED_RATES)


def listed_prices(steps: pl.DataFrame, config: RunConfig) -> pl.DataFrame:
    prices = PriceList(config)
    return prices.prices(prices.with_tariffs(steps))
