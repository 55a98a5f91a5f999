"""The window that --since chose, beside the one of equal length before it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import known_sum, unified
from ctxrot_pipeline.core.times import as_utc
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.stages.compare.comparison import compare, rot_figures_of
from ctxrot_pipeline.stages.fleet.filters import filtered
from ctxrot_pipeline.stages.fleet.summary import Driver, Period, Windows

_DRIVERS_OF_A_KIND = 3
_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)


def windows(
    everyone: pl.DataFrame, models: pl.DataFrame, ledger: Cached, config: RunConfig
) -> Windows | None:
    """There are none without both ends: an open --since DATE has no length."""
    filters = config.filters
    if not filters.since or not (filters.window or filters.until):
        return None
    start = as_utc(filters.since)
    end = as_utc(filters.until) if filters.until else start + (filters.window or timedelta())
    # --until takes in its last moment, so a week of dates falls just short of seven days.
    length = timedelta(seconds=round((end - start).total_seconds()))
    if not timedelta() < length < start - _EARLIEST:
        return None
    earlier = replace(filters, since=start - length, until=start - timedelta(microseconds=1))
    before, now = (filtered(everyone, models, each) for each in (earlier, filters))
    both = pl.concat([before.with_columns(is_now=False), now.with_columns(is_now=True)])
    first = everyone.select(pl.col("started_at").min()).item()
    return Windows(
        _period(before, start - length, start),
        _period(now, start, start + length),
        first,
        compare(before, now, config.thresholds).changes,
        list(_drivers(both, ledger, config)) if before.height and now.height else [],
    )


def _period(sessions: pl.DataFrame, start: datetime, end: datetime) -> Period:
    sums = sessions.select(
        *(known_sum(pl.col(name)).alias(name) for name in ("cost_usd", "wasted_usd")),
        pl.col("unpriced_calls").sum(),
    )
    flagged = int(rot_figures_of(sessions)["flagged"].sum())
    return Period(start, end, sessions.height, flagged, **sums.row(0, named=True))


def _drivers(both: pl.DataFrame, ledger: Cached, config: RunConfig) -> Iterator[Driver]:
    """Each kind divides the whole change in its own way, so kinds don't add up."""

    def of_both(table: pl.LazyFrame, name: str, usd: str) -> pl.DataFrame:
        chosen = table.join(both.lazy().select("session_key", "is_now"), on="session_key")
        sums = chosen.group_by("is_now", name=name).agg(usd=pl.col(usd).sum())
        return sums.collect(engine="streaming")

    by_model = of_both(ledger.scan("steps").filter(~pl.col("copied")), "model", "cost_usd")
    places = ("agent", "repository") if config.report.content else ("agent",)
    costs = {
        **{kind: both.select("is_now", name=kind, usd="cost_usd") for kind in places},
        "model": by_model.with_columns(name=unified(by_model["name"])),
        "part": of_both(ledger.scan("spend"), "part", "usd"),
    }
    usd, is_now = pl.col("usd"), pl.col("is_now")
    for kind, table in costs.items():
        sums = table.group_by("name").agg(
            before=usd.filter(~is_now).sum(), after=usd.filter(is_now).sum()
        )
        size = (pl.col("after") - pl.col("before")).abs()
        moved = sums.filter(size > 1e-9, pl.len() > 1).drop_nulls("name").sort(-size, "name")
        yield from (Driver(kind, *row) for row in moved.head(_DRIVERS_OF_A_KIND).iter_rows())
