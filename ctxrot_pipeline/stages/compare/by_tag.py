"""A against B: the groups that one tag makes within a run."""

import json
from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import STEP_KEY, collected
from ctxrot_pipeline.llm.prices import PRICES, listed_prices
from ctxrot_pipeline.stages.compare.comparison import (
    ANY_SIZE,
    EXAMPLE,
    FEWEST_FOR_AN_INTERVAL,
    compare,
)
from ctxrot_pipeline.stages.compare.measures import BETWEEN_GROUPS
from ctxrot_pipeline.stages.fleet.filters import tag_values
from ctxrot_pipeline.stages.fleet.overview import Scan
from ctxrot_pipeline.stages.fleet.predictors import predictor_figures
from ctxrot_pipeline.stages.fleet.summary import Change

_MOST_GROUPS = 20
# Columns that serve as tags, where no tag has their name.
_PLACES = ("repository", "branch", "project")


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


def by_tag(scan: Scan, key: str, config: RunConfig) -> TagComparison:
    """`scan` gives one run's tables by their names."""
    sessions = collected(scan("sessions"))
    if "purpose" not in sessions.columns:
        raise UsageError("An earlier release wrote that folder; run again to compare by a tag.")
    sessions = sessions.filter("in_rot_figures")
    values = tag_values(sessions, key)
    if key in _PLACES and key in sessions.columns and not values.count():
        values = sessions[key]
    tagged = sessions.with_columns(value=values).drop_nulls("value")
    tagged, steps = _as_if_sent(tagged, scan("steps"), config)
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
    described = [_described(group, steps, scan("findings")) for group in groups]
    return TagComparison(key, described, [_match(groups[0], other) for other in groups[1:]])


def _as_if_sent(
    sessions: pl.DataFrame, steps: pl.LazyFrame, config: RunConfig
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """Prices the hits in DSPy's cache, whose being free would favour the later version."""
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
    examples = [set(group.select(EXAMPLE).to_series().drop_nulls()) for group in (first, other)]
    shared = len(examples[0] & examples[1])
    # Pairs that leave out most of a group would answer another question.
    is_paired = shared >= max(FEWEST_FOR_AN_INTERVAL, min(map(len, examples)) / 2)
    changes = compare(first, other, ANY_SIZE, BETWEEN_GROUPS, paired=is_paired).changes
    verdicts = {each.metric: each.verdict for each in changes}
    winners = {"worse": first["value"][0], "better": other["value"][0]}
    # The score decides, and only where it can't, the cost.
    better = winners.get(verdicts["score"]) or winners.get(verdicts["cost_per_session"])
    return Match(other["value"][0], shared if is_paired else 0, changes, better)
