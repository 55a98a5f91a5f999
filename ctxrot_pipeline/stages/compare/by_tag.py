"""A against B: the groups that one tag makes within a run."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import STEP_KEY, scan_table
from ctxrot_pipeline.llm.prices import PRICES, listed_prices
from ctxrot_pipeline.stages.compare.comparison import (
    FEWEST_FOR_AN_INTERVAL,
    Metric,
    change_of,
    judged,
    sessions_of,
    values_of,
)
from ctxrot_pipeline.stages.fleet.filters import tag_values
from ctxrot_pipeline.stages.fleet.intervals import t_quantile
from ctxrot_pipeline.stages.fleet.predictors import predictor_figures
from ctxrot_pipeline.stages.fleet.summary import Change

_CONFIDENCE = 0.95
_SCORE = Metric(
    "score",
    pl.coalesce("score", pl.col("success").cast(pl.Float64)),
    _CONFIDENCE,
    higher_is_worse=False,
)
_COST = Metric(
    "cost_per_session", pl.when(pl.col("unpriced_calls") == 0).then("cost_usd"), _CONFIDENCE
)
_METRICS = (
    _SCORE,
    _COST,
    Metric("peak_context", pl.col("peak_context_tokens"), _CONFIDENCE),
    Metric(
        "flagged_share",
        pl.when(pl.col("rot_score").is_not_null()).then("flagged"),
        _CONFIDENCE,
        True,
    ),
)
_MOST_GROUPS = 20
# Columns that serve as tags, where no tag has their name.
_PLACES = ("repository", "branch", "project")
# A program that is a plain function may make several sessions on an example: X, X/2, X/3.
_EXAMPLE = pl.col("example").str.replace(r"/\d+$", "")


@dataclass(frozen=True)
class Group:
    value: str
    sessions: int
    dearest_predictor: str | None
    # Of what the group's predictors cost or, without prices, read.
    dearest_share: float | None
    # Calls that DSPy's cache answered. They are priced here as if they had been sent.
    cached_calls: int


@dataclass(frozen=True)
class Match:
    """One group against the first."""

    value: str
    # 0 if the sessions were compared without pairing.
    paired_examples: int
    changes: list[Change]
    better: str | None


@dataclass(frozen=True)
class TagComparison:
    key: str
    # In the order in which they began.
    groups: list[Group]
    matches: list[Match]


def by_tag(folder: Path, key: str, config: RunConfig) -> TagComparison:
    sessions = sessions_of(folder)
    if "purpose" not in sessions.columns:
        raise UsageError(f"An earlier release wrote {folder}; run again to compare by a tag.")
    sessions = sessions.filter("in_rot_figures")
    values = tag_values(sessions, key)
    if key in _PLACES and key in sessions.columns and not values.count():
        values = sessions[key]
    tagged = sessions.with_columns(value=values).drop_nulls("value")
    tagged, steps = _as_if_sent(tagged, scan_table(folder / "tables", "steps"), config)
    groups = tagged.sort("started_at", "value", nulls_last=True).partition_by("value")
    if not 2 <= len(groups) <= _MOST_GROUPS:
        keys = {
            name for text in sessions["tags"].drop_nulls().unique() for name in json.loads(text)
        }
        raise UsageError(
            f"--by needs a tag with 2 to {_MOST_GROUPS} values, and {key!r} has {len(groups)}. "
            f"The run's tags are: {', '.join(sorted(keys)) or 'none'}. "
            "`run --folder-tags` makes tags of folders."
        )
    findings = scan_table(folder / "tables", "findings")
    described = [_described(group, steps, findings) for group in groups]
    return TagComparison(key, described, [_match(groups[0], other) for other in groups[1:]])


def _as_if_sent(
    sessions: pl.DataFrame, steps: pl.LazyFrame, config: RunConfig
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """A hit in DSPy's cache is free, which would favour whichever version ran second."""
    hits = (
        steps.filter("cache_hit")
        .join(sessions.lazy().select("session_key", "started_at"), on="session_key")
        .collect()
    )
    # What the run itself paid comes first, since it may have had prices of the user's.
    paid = steps.filter(~pl.col("cache_hit")).group_by("model").agg(pl.col(*PRICES).median())
    read = pl.col("cache_read_tokens").fill_null(0)
    per_million = (
        (pl.col("context_tokens") - read) * pl.col("fresh_price")
        + read * pl.col("cached_price")
        + pl.col("output_tokens") * pl.col("output_price")
    )
    hits = (
        hits.drop(*PRICES)
        .with_columns(listed_prices(hits, config)["computed"])
        .join(paid.collect(), on="model", how="left")
        .select(*STEP_KEY, cost_usd=pl.coalesce(per_million / 1e6, "computed"))
    )
    cost = pl.col("cost_usd")
    added = hits.group_by("session_key").agg(
        cached_calls=pl.len(), cached_usd=cost.sum(), cached_unpriced=cost.null_count()
    )
    sessions = sessions.join(added, on="session_key", how="left").with_columns(
        cost + pl.col("cached_usd").fill_null(0),
        pl.col("unpriced_calls") + pl.col("cached_unpriced").fill_null(0),
    )
    return sessions, steps.update(hits.lazy(), on=STEP_KEY)


def _described(group: pl.DataFrame, steps: pl.LazyFrame, findings: pl.LazyFrame) -> Group:
    figures = predictor_figures(steps, group, findings)
    name = share = None
    if figures.height:
        sizes = figures["cost_usd"] if figures["cost_usd"].sum() else figures["context_tokens"]
        name, share = figures["predictor"][0], sizes[0] / (sizes.sum() or 1)
    return Group(group["value"][0], group.height, name, share, int(group["cached_calls"].sum()))


def _match(first: pl.DataFrame, other: pl.DataFrame) -> Match:
    examples = [set(group.select(_EXAMPLE).to_series().drop_nulls()) for group in (first, other)]
    shared = len(examples[0] & examples[1])
    # Pairs that leave out most of a group would answer another question.
    is_paired = shared >= max(FEWEST_FOR_AN_INTERVAL, min(map(len, examples)) / 2)
    changes = {
        each.name: _paired(each, first, other)
        if is_paired
        else change_of(each, values_of(each, first), values_of(each, other))
        for each in _METRICS
    }
    names = {"worse": first["value"][0], "better": other["value"][0]}
    # The score decides, and only where it can't, the cost.
    better = names.get(changes[_SCORE.name].verdict) or names.get(changes[_COST.name].verdict)
    return Match(other["value"][0], shared * is_paired, list(changes.values()), better)


def _by_example(metric: Metric, group: pl.DataFrame) -> pl.DataFrame:
    """The mean over repeated runs. Of one run's sessions the costs add up; else the most counts."""
    value, is_first = pl.col("value"), pl.col("example") == _EXAMPLE
    places = group.group_by("example").agg(
        value=metric.per_session.cast(pl.Float64).mean(), runs=pl.len()
    )
    runs = pl.col("runs")
    total = pl.when(value.null_count() == 0).then(
        (value * runs).sum() / runs.filter(is_first).max()
    )
    combined = total if metric is _COST else value.mean() if metric is _SCORE else value.max()
    return places.group_by(_EXAMPLE).agg(value=combined).drop_nulls()


def _paired(metric: Metric, first: pl.DataFrame, other: pl.DataFrame) -> Change:
    pairs = (
        _by_example(metric, first).join(_by_example(metric, other), on="example").sort("example")
    )
    before, after = pairs["value"].to_numpy(), pairs["value_right"].to_numpy()
    if pairs.height < FEWEST_FOR_AN_INTERVAL:
        return change_of(metric, pairs["value"], pairs["value_right"])
    error = math.sqrt((after - before).var(ddof=1) / pairs.height)
    margin = t_quantile((1 + _CONFIDENCE) / 2, pairs.height - 1) * error
    return judged(metric, float(before.mean()), float(after.mean()), margin, margin)
