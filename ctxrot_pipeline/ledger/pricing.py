"""Each call's cost and context window. Rates are looked up once, and applied in Polars."""

from dataclasses import asdict, fields
from datetime import UTC, datetime

import polars as pl

from ctxrot_pipeline import catalog
from ctxrot_pipeline.tables import TIME, frame, ratio

# The catalogue's prices change at midnight, or on the half hour for off-peak rates.
_PRICE_PERIOD = "30m"
_RATE_COLUMNS = {
    "model": pl.String,
    "period": TIME,
    **{rate.name: pl.Int64 if rate.type is int else pl.Float64 for rate in fields(catalog.Rates)},
}


def with_costs(steps: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """The recorded cost, else the computed one. `cost_source` says which, or that there is none."""
    joined = steps.join(
        sessions.select("session_key", "started_at", "recorded_total_usd"),
        on="session_key",
        maintain_order="left",
    )
    joined = joined.with_columns(computed=_computed_costs(joined))
    computed = pl.col("computed")
    # Recorders write 0 where they had no price.
    billed, fallback, total = (
        pl.when(pl.col(name) > 0).then(name)
        for name in ("recorded_cost_usd", "fallback_cost_usd", "recorded_total_usd")
    )
    recorded = pl.coalesce(billed, pl.when(computed.is_null()).then(fallback))
    weight = (
        pl.when(computed.null_count().over("session_key") == 0)
        .then(computed)
        .otherwise(pl.max_horizontal(pl.sum_horizontal("context_tokens", "output_tokens"), 1))
    )
    share = total * ratio(weight, weight.sum().over("session_key"))
    return joined.select(
        *steps.drop("fallback_cost_usd").columns,
        cost_usd=pl.when("cache_hit").then(0.0).otherwise(pl.coalesce(recorded, share, computed)),
        cost_source=pl.when("cache_hit")
        .then(pl.lit("cache_hit"))
        .when(recorded.is_not_null())
        .then(pl.lit("recorded"))
        .when(share.is_not_null())
        .then(pl.lit("session_total"))
        .when("failed")
        .then(pl.lit("failed"))
        .when(computed.is_null())
        .then(pl.lit("unpriced"))
        .when(pl.col("context_estimated") | pl.col("output_estimated"))
        .then(pl.lit("estimated"))
        .otherwise(pl.lit("computed")),
    )


def with_windows(steps: pl.DataFrame) -> pl.DataFrame:
    models = steps["model"].drop_nulls().unique().to_list()
    windows = {model: catalog.context_window(model) for model in models}
    listed = pl.col("model").replace_strict(windows, default=None, return_dtype=pl.Int64)
    # A session that outgrew the listed window had a larger one, of a size that we don't know.
    fits = pl.col("context_tokens").max().over("session_key", "model").fill_null(0) <= listed
    return steps.with_columns(context_window=pl.when(fits).then(listed)).with_columns(
        window_fill=ratio(pl.col("context_tokens"), pl.col("context_window"))
    )


def _computed_costs(steps: pl.DataFrame) -> pl.Series:
    moment = pl.coalesce("timestamp", "started_at", pl.lit(datetime.now(UTC), TIME))
    calls = steps.select(
        "model",
        "context_tokens",
        "output_tokens",
        pl.col("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens").fill_null(0),
        period=moment.dt.truncate(_PRICE_PERIOD),
    ).with_row_index()
    rates = [
        {"model": model, "period": period, **asdict(tier)}
        for model, period in calls.select("model", "period").drop_nulls().unique().iter_rows()
        for tier in catalog.rates(model, period)
    ]
    read, write = pl.col("cache_read_tokens"), pl.col("cache_write_tokens")
    write_1h = pl.min_horizontal("cache_write_1h_tokens", write)
    per_million = (
        (pl.col("context_tokens") - read - write) * pl.col("input")
        + read * pl.col("cache_read")
        + (write - write_1h) * pl.col("cache_write")
        + write_1h * pl.col("cache_write_1h")
        + pl.col("output_tokens") * pl.col("output")
    )
    priced = (
        calls.join(frame(rates, _RATE_COLUMNS), on=("model", "period"))
        .filter(pl.col("context_tokens") > pl.col("above"))
        .sort("above")
        .unique("index", keep="last")
        .select("index", cost=per_million / 1e6 + pl.col("per_thousand_requests") / 1e3)
    )
    return calls.join(priced, on="index", how="left", maintain_order="left")["cost"]
