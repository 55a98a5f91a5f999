"""What moved between two fleets, with intervals over sessions."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

import polars as pl
import polars.selectors as cs

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import collected, ratio, scan_table
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.stages.fleet.intervals import t_quantile, wilson_interval
from ctxrot_pipeline.stages.fleet.summary import Change, Comparison


@dataclass(frozen=True)
class Metric:
    name: str
    # Null for a session that can't show it.
    per_session: pl.Expr
    # Their one-sided risks add up to 2%, which leaves room for skew under a promise of 5%.
    confidence: float = 0.995
    is_share: bool = False
    higher_is_worse: bool = True
    # If given, the metric is the sum of `per_session` over the sum of this.
    per: pl.Expr | None = None


METRICS = (
    Metric("flagged_share", pl.when(pl.col("rot_score").is_not_null()).then("flagged"), 0.98, True),
    Metric(
        "waste_share",
        ratio(pl.col("wasted_tokens"), pl.sum_horizontal("context_tokens", "output_tokens")),
        is_share=True,
    ),
    Metric("cost_per_session", pl.when(pl.col("unpriced_calls") == 0).then("cost_usd")),
    Metric("peak_context", pl.col("peak_context_tokens")),
    Metric("success_rate", pl.col("success"), is_share=True, higher_is_worse=False),
)
COMPARED = {
    *("session_key", "in_rot_figures"),
    *(name for each in METRICS for name in each.per_session.meta.root_names()),
}
# In a large fleet everything differs, so a change must also be this large.
_LEAST_POINTS, _LEAST_PROPORTION = 0.01, 0.05
FEWEST_FOR_AN_INTERVAL = 4


def sessions_of(folder: Path, only: Collection[str] | None = None) -> pl.DataFrame:
    """With those of the columns in `only` that the release which wrote it had."""
    try:
        rows = scan_table(folder / "tables", "sessions")
        sessions = collected(rows.select(cs.by_name(*only, require_all=False)) if only else rows)
        sessions.get_column("session_key")
    except (OSError, pl.exceptions.PolarsError):
        raise UsageError(
            f"{path_text(folder)} is no output folder: it has no readable tables/sessions.parquet."
        ) from None
    return sessions


def rot_figures_of(sessions: pl.DataFrame) -> pl.DataFrame:
    """Without judges and trials, which an earlier release didn't tell apart."""
    return sessions.filter("in_rot_figures") if "in_rot_figures" in sessions.columns else sessions


def values_of(metric: Metric, sessions: pl.DataFrame) -> pl.Series:
    """Empty for the output of a release that didn't have it."""
    needed = (
        each.meta.root_names() for each in (metric.per_session, metric.per) if each is not None
    )
    if not set().union(*needed) <= set(sessions.columns):
        return pl.Series(dtype=pl.Float64)
    if metric.per is None:
        return sessions.select(metric.per_session).to_series().drop_nulls()
    pairs = sessions.select(top=metric.per_session, bottom=metric.per).drop_nulls()
    top, bottom = pl.col("top"), pl.col("bottom")
    whole = ratio(top.sum(), bottom.sum())
    # The mean of these is the ratio, and their spread gives its interval.
    return pairs.select(whole + (top - whole * bottom) / bottom.mean()).to_series().drop_nulls()


def mean_of(values: pl.Series) -> float | None:
    return float(values.sum()) / len(values) if len(values) else None


def compare(
    before: pl.DataFrame,
    after: pl.DataFrame,
    thresholds: Thresholds,
    against: Literal["baseline", "last_run"] = "baseline",
) -> Comparison:
    before, after = rot_figures_of(before), rot_figures_of(after)
    new = after.join(before.select("session_key"), on="session_key", how="anti")
    # In a folder that keeps growing, the old sessions would drown whatever the new ones show.
    new_only = against == "last_run" and 0 < new.height < after.height
    fewest = max(thresholds.compare_min_sessions, FEWEST_FOR_AN_INTERVAL)
    changes = [
        change_of(
            each, values_of(each, before), values_of(each, new if new_only else after), fewest
        )
        for each in METRICS
    ]
    shared = after.height - new.height
    return Comparison(against, before.height, after.height, shared, changes, new_only)


def change_of(
    metric: Metric, old: pl.Series, new: pl.Series, fewest: int = FEWEST_FOR_AN_INTERVAL
) -> Change:
    before, after = mean_of(old), mean_of(new)
    if before is None or after is None or min(len(old), len(new)) < fewest:
        return Change(metric.name, before, after, "too_little_data")
    margins = _newcombe if old.dtype == pl.Boolean else _student
    return judged(metric, before, after, *margins(old, new, metric.confidence))


def judged(metric: Metric, before: float, after: float, below: float, above: float) -> Change:
    """`below` and `above` are the margins of the difference."""
    low, high = after - before - below, after - before + above
    least = _LEAST_POINTS if metric.is_share else _LEAST_PROPORTION * abs(before)
    if low <= 0 <= high or abs(after - before) < least:
        return Change(metric.name, before, after, "no_clear_change", low, high, metric.confidence)
    is_worse = (after > before) == metric.higher_is_worse
    return Change(
        metric.name, before, after, "worse" if is_worse else "better", low, high, metric.confidence
    )


def _newcombe(old: pl.Series, new: pl.Series, confidence: float) -> tuple[float, float]:
    def margins(values: pl.Series) -> tuple[float, float]:
        share = int(values.sum()) / len(values)
        low, high = wilson_interval(int(values.sum()), len(values), confidence)
        return share - low, high - share

    (old_below, old_above), (new_below, new_above) = margins(old), margins(new)
    return math.hypot(new_below, old_above), math.hypot(new_above, old_below)


def _student(old: pl.Series, new: pl.Series, confidence: float) -> tuple[float, float]:
    """Costs are skewed: a small sample that misses the tail looks too sure by its own spread."""
    (spread_old, m), (spread_new, n) = ((cast(float, each.var()), len(each)) for each in (old, new))
    pooled = (spread_old * (m - 1) + spread_new * (n - 1)) / (m + n - 2)
    variance = max(spread_old / m + spread_new / n, pooled * (1 / m + 1 / n))
    margin = t_quantile((1 + confidence) / 2, min(m, n) - 1) * math.sqrt(variance)
    return margin, margin
