"""Counting only the calls that were made in a window of time.

A call outside the window is treated as a copied call is: it stays in its session's context, and
counts in no total. So consecutive windows add up to the whole.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from ctxrot_pipeline.config import Filters
from ctxrot_pipeline.core.tables import collected, joined
from ctxrot_pipeline.core.times import Window, as_utc
from ctxrot_pipeline.runtime.cache.segments import UNIT, Cached

_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
# A call that has no time of its own counts at the start of its session.
CALL_TIME = pl.coalesce("timestamp", "started_at")


@dataclass(frozen=True)
class WindowCut:
    # The keys of the sessions that were active in the window.
    active: pl.Series
    # The groups whose figures hold for the window as they are.
    whole_groups: set[int]
    # The records of the other groups, each under a unit that also stands for where it is cut.
    records: pl.DataFrame


def window_before(filters: Filters) -> Window | None:
    """The one of equal length. There is none for an open --since DATE, which has no length."""
    if not filters.since or not (filters.window or filters.until):
        return None
    start = as_utc(filters.since)
    length = filters.window
    if filters.until:
        # --until takes in its last moment, so a week of dates falls just short of seven days.
        length = timedelta(seconds=round((as_utc(filters.until) - start).total_seconds()))
    if not length or not timedelta() < length < start - _EARLIEST:
        return None
    return Window(start - length, start - timedelta(microseconds=1))


def with_window(steps: pl.DataFrame, sessions: pl.DataFrame, window: Window | None) -> pl.DataFrame:
    if window is None:
        return steps.with_columns(outside_window=False)
    is_outside = ~pl.col("copied") & ~_is_within(CALL_TIME, window)
    return (
        joined(steps, sessions.select("session_key", "started_at"), "session_key")
        .with_columns(outside_window=is_outside, copied=pl.col("copied") | is_outside)
        .drop("started_at")
    )


def cut_by(window: Window, ledger: Cached, records: pl.DataFrame) -> WindowCut:
    sessions = ledger.scan("sessions").select("session_key", "started_at", UNIT)
    is_within = _is_within(CALL_TIME, window)
    calls = (
        ledger.scan("steps")
        .filter(~pl.col("copied"))
        .select("session_key", "timestamp")
        .join(sessions, on="session_key")
        .group_by("session_key")
        .agg(
            before=(window.first > CALL_TIME).sum(),
            within=is_within.sum(),
            outside=(~is_within).sum(),
        )
    )
    # A session without a call of its own was active when it started.
    is_active = pl.coalesce(pl.col("within") > 0, _is_within(pl.col("started_at"), window))
    activity = collected(joined(sessions, calls, "session_key").with_columns(is_active=is_active))
    place = pl.struct(UNIT, "session_key", "before", "within").hash()
    cut = (
        activity.lazy()
        .filter((pl.col("is_active") & (pl.col("outside") > 0)).any().over(UNIT))
        .group_by(group=UNIT)
        .agg(cut_group=place.bitwise_xor())
        .collect()
    )
    again = records.join(cut, on="group", maintain_order="left")
    return WindowCut(
        activity.filter("is_active")["session_key"],
        set(activity[UNIT]) - set(cut["group"]),
        again.with_columns(group="cut_group").drop("cut_group"),
    )


def _is_within(moment: pl.Expr, window: Window) -> pl.Expr:
    return moment.is_between(window.first, window.last).fill_null(False)
