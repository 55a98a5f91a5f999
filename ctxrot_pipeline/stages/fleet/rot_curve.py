"""Whether errors and repeats rise as the context grows, compared within each session.

Pooling all steps would mistake "hard tasks run longer" for rot.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.tables import collected, running_number, unified
from ctxrot_pipeline.stages.fleet.intervals import wilson_interval
from ctxrot_pipeline.stages.fleet.overview import Overview, Scan
from ctxrot_pipeline.stages.fleet.summary import (
    CurvePoint,
    GroupCurve,
    RotCurve,
    SuccessBand,
    Trend,
)
from ctxrot_pipeline.stages.fleet.within import Floats, Panel
from ctxrot_pipeline.traces.model import MAIN_THREAD

_RISK = 0.025
_SIGNALS = ("errors", "repeats", "trouble")
# An episode needs earlier work to go wrong with, so the first steps can't be in one.
_STEPS_BEFORE_TROUBLE = 15
# A signal with fewer events can't reach a verdict, so it takes no share of the risk.
_FEWEST_EVENTS = 5
_LONGEST_ENDING = 6
_BANDS = 6
_SUCCESS_BANDS = 4
_GROUPS_AT_MOST = 20
_OF_SESSIONS = ("session_key", "in_rot_figures", "agent", "model", "success", "peak_context_tokens")
_OF_STEPS = (
    *("session_key", "thread", "copied", "context_tokens"),
    *("tool_failed", "repeats_previous", "redundant", "in_trouble"),
)


def rot_curve(tables: Overview, thresholds: Thresholds) -> RotCurve:
    """The fleet's, with one for each of its largest pairs of agent and model."""
    # A number takes less room in each step's row than a key does.
    number = pl.col("session_key").hash()
    sessions = tables.sessions.select(_OF_SESSIONS).filter("in_rot_figures")

    def numbered(scan: Scan) -> pl.DataFrame:
        searched = scan("sessions").filter("in_rot_figures")
        steps = scan("steps").select(_OF_STEPS)
        own = steps.join(searched, on="session_key", how="semi", maintain_order="left")
        return compared_steps(collected(own.with_columns(number)), thresholds)

    compared = tables.gathered(numbered)
    groups = sorted(
        sessions.with_columns(number, unified(sessions["model"]))
        .partition_by("agent", "model", as_dict=True)
        .items(),
        key=lambda group: (-group[1].height, str(group[0])),
    )
    fleet = _with_success(curve_of(compared, thresholds), sessions, thresholds)

    def of_group(members: pl.DataFrame) -> RotCurve:
        own = compared.filter(pl.col("session_key").is_in(members["session_key"].implode()))
        return _with_success(curve_of(own, thresholds), members, thresholds)

    return replace(
        fleet,
        groups=[
            GroupCurve(agent, model, of_group(members) if len(groups) > 1 else fleet)
            for (agent, model), members in groups[:_GROUPS_AT_MOST]
        ],
    )


def compared_steps(steps: pl.DataFrame, thresholds: Thresholds) -> pl.DataFrame:
    return (
        steps.filter(pl.col("thread") == MAIN_THREAD)
        # The first step can't repeat, which alone would make small contexts look better.
        .filter(
            ~pl.col("session_key").is_first_distinct(),
            ~pl.col("copied"),
            pl.col("context_tokens") > 0,
        )
        .select(
            "session_key",
            "context_tokens",
            errors="tool_failed",
            repeats=pl.when(pl.col("repeats_previous").is_not_null()).then(
                pl.col("repeats_previous") | pl.col("redundant")
            ),
            trouble=pl.when(running_number("session_key") > _STEPS_BEFORE_TROUBLE).then(
                "in_trouble"
            ),
        )
        .filter(pl.coalesce("errors", "repeats").is_not_null())
        .filter(pl.len().over("session_key") >= thresholds.rot_curve_min_steps)
        .with_columns(bad=pl.any_horizontal(_SIGNALS).fill_null(False))
    )


def curve_of(steps: pl.DataFrame, thresholds: Thresholds) -> RotCurve:
    """`steps` has `session_key`, `context_tokens`, and the flags of each signal and `bad`."""
    sessions = steps["session_key"].n_unique()
    overall = _trend(steps, "bad", _RISK) if sessions >= thresholds.rot_curve_min_sessions else None
    if overall is None:
        return RotCurve("too_little_data", sessions)
    tested = max(sum(steps[signal].sum() >= _FEWEST_EVENTS for signal in _SIGNALS), 1)
    trends = {signal: _trend(steps, signal, _RISK / tested) for signal in _SIGNALS}
    rising = [name for name, trend in trends.items() if trend and trend.rises]
    shown = steps.with_columns(rising=pl.any_horizontal(rising or ["bad"]).fill_null(False))
    return RotCurve(
        "rot" if rising else "none",
        sessions,
        overall.low_context_rate,
        overall.high_context_rate,
        overall.rise_low,
        overall.rise_high,
        trends["errors"],
        trends["repeats"],
        _onset(*_arrays(shown, "rising")) if rising else None,
        _points(*_arrays(steps, "bad")),
        trouble=trends["trouble"],
    )


def _arrays(steps: pl.DataFrame, signal: str) -> tuple[Panel, Floats, Floats]:
    numbers = steps.select(pl.col("session_key").rle_id().cast(pl.Int64)).to_series().to_numpy()
    context, outcome = (
        steps[name].cast(pl.Float64).to_numpy() for name in ("context_tokens", signal)
    )
    return Panel(numbers), context, outcome


def _trend(steps: pl.DataFrame, signal: str, risk: float) -> Trend | None:
    known = _without_endings(steps.drop_nulls(signal), signal)
    if known.is_empty():
        return None
    panel, context, outcome = _arrays(known, signal)
    # The root gives long sessions more say without letting the very largest decide alone.
    size = np.sqrt(context)
    if (slope := panel.slope(size, outcome)) is None:
        return None
    centred = panel.centred(size)
    fuller = centred > 0
    distance = float(centred[fuller].mean() - centred[~fuller].mean())
    low, high = (distance * (slope.value + sign * slope.margin(risk)) for sign in (-1, 1))
    rates = (float(outcome[half].mean()) for half in (~fuller, fuller))
    return Trend(
        next(rates), next(rates), low, high, bool(low > 1e-9 and outcome.sum() >= _FEWEST_EVENTS)
    )


def _without_endings(steps: pl.DataFrame, signal: str) -> pl.DataFrame:
    """An agent that gives up after some errors always ends on them, whatever its context.

    The step before them goes too, since it is good for the same reason.
    """
    good = (~pl.col(signal)).cast(pl.Int64)
    later_good = good.cum_sum(reverse=True) - good
    is_ending = (later_good == 0) & (pl.len() - pl.int_range(pl.len()) <= _LONGEST_ENDING)
    return steps.filter(~is_ending.over("session_key"))


def _round_sizes(context: Floats, count: int) -> list[int]:
    quantiles = np.quantile(context, np.arange(1, count) / count)
    return sorted({int(float(f"{size:.2g}")) for size in quantiles})


def _onset(panel: Panel, context: Floats, outcome: Floats) -> int | None:
    """The size at which one step up explains the most."""
    fits = {
        size: panel.slope((context >= size) * 1.0, outcome) for size in _round_sizes(context, 20)
    }
    rises = {size: fit.explained for size, fit in fits.items() if fit and fit.value > 0}
    return max(rises, key=lambda size: rises[size], default=None)


def _points(panel: Panel, context: Floats, outcome: Floats) -> list[CurvePoint]:
    """Each band's rate with the sessions' own levels taken out, as in the verdict."""
    edges = [0, *_round_sizes(context, _BANDS), int(context.max()) + 1]
    bands = [
        inside
        for low, high in pairwise(edges)
        if (inside := (context >= low) & (context < high)).any()
    ]
    # The regression needs no more than each session's steps and bad ones in each band.
    steps, bad = (
        np.column_stack([panel.sums(band * each) for band in bands]) for each in (1.0, outcome)
    )
    shares = steps / steps.sum(axis=1, keepdims=True)
    excess = bad - shares * bad.sum(axis=1, keepdims=True)
    centred = np.diag(steps.sum(axis=0)) - steps.T @ shares
    inverse = np.linalg.pinv(centred, rcond=1e-9)
    effects = inverse @ excess.sum(axis=0)
    residuals = excess - steps * (effects - (shares @ effects)[:, None])
    # Effects are measured from their mean over all steps, where the rate is the fleet's own.
    from_mean = np.eye(len(bands)) - np.array([band.mean() for band in bands])
    pulls = residuals @ inverse @ from_mean.T
    rates, margins = outcome.mean() + from_mean @ effects, 1.96 * np.sqrt((pulls**2).sum(axis=0))
    return [
        CurvePoint(
            int(np.median(context[band])),
            int(band.sum()),
            *(float(np.clip(rate + shift, 0, 1)) for shift in (0, -margin, margin)),
        )
        for band, rate, margin in zip(bands, rates, margins, strict=True)
    ]


def _with_success(curve: RotCurve, sessions: pl.DataFrame, thresholds: Thresholds) -> RotCurve:
    peak = pl.col("peak_context_tokens")
    judged = sessions.drop_nulls(["success", "peak_context_tokens"])
    if judged.height < thresholds.rot_curve_min_sessions:
        return curve
    bands = (
        judged.group_by(band=(peak.rank("min") - 1) * _SUCCESS_BANDS // pl.len())
        .agg(
            least=peak.min(), most=peak.max(), sessions=pl.len(), succeeded=pl.col("success").sum()
        )
        .sort("band")
        .drop("band")
    )
    success = [
        SuccessBand(least, most, count, succeeded, *wilson_interval(succeeded, count))
        for least, most, count, succeeded in bands.iter_rows()
    ]
    return replace(curve, success=success)
