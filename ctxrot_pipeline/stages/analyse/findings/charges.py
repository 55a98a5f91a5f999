"""Pricing waste, so that each token of each call is charged to one finding at most."""

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.tables import STEP_KEY, collected, joined, ratio
from ctxrot_pipeline.stages.analyse.findings.model import FINDING_KEY, Ledger, of_sessions
from ctxrot_pipeline.stages.analyse.findings.weight import excess_share
from ctxrot_pipeline.stages.analyse.ledger.carrying import (
    live_sizes,
    with_carrying_costs,
    with_unit_costs,
)

CHARGE_KEY = (*FINDING_KEY, "kind")

_MESSAGE_KEY = ("session_key", "position")
_WASTE = ("wasted_tokens", "wasted_usd")


def charge(
    ledger: Ledger, claims: pl.DataFrame, needless: pl.DataFrame, rewrites: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`wasted_tokens`, `wasted_usd` and `noise_tokens`, by finding and by step.

    A needless call is charged whole. Other calls are charged for the claims that they carry.
    """
    # Most short sessions have nothing to charge.
    charged = pl.concat(each.select("session_key") for each in (claims, needless, rewrites))
    steps, messages = (of_sessions(each, charged) for each in (ledger.steps, ledger.messages))
    steps = joined(steps, needless.select(*STEP_KEY, is_needless=True), STEP_KEY)
    steps = with_unit_costs(steps, messages, pl.col("is_needless").is_null())
    held = _held(messages, claims, ledger.thresholds)
    steps = steps.with_columns(noise_tokens=_noise(held, steps))
    whole_calls = (
        needless.lazy()
        .join(steps.lazy().filter(~pl.col("copied")), on=STEP_KEY)
        .select(
            *CHARGE_KEY,
            "step",
            wasted_tokens=pl.sum_horizontal("context_tokens", "output_tokens").cast(pl.Float64),
            wasted_usd="cost_usd",
        )
    )
    parts = [
        whole_calls,
        _carrying(held.lazy(), steps.lazy()),
        _writing(held.lazy(), steps.lazy()),
        _rewriting(rewrites.lazy(), steps.lazy()),
    ]
    charges = collected(pl.concat(parts, how="diagonal_relaxed").sort(*_WASTE))
    totals = charges.group_by(CHARGE_KEY).agg(pl.col(*_WASTE, "noise_tokens").sum())
    by_step = joined(ledger.steps.lazy(), _by_step(charges.lazy(), steps.lazy()), STEP_KEY).select(
        *STEP_KEY,
        pl.col(*_WASTE).fill_null(0),
        noise_tokens=pl.when(pl.col("context_tokens").is_not_null()).then(
            pl.col("noise_tokens").fill_null(0)
        ),
    )
    return totals, collected(by_step)


def _by_step(charges: pl.LazyFrame, steps: pl.LazyFrame) -> pl.LazyFrame:
    """A charge for carrying has no step. Those are shared out by the noise that each call read."""
    # Threads would share out a plain sum, and so change its last digits from run to run.
    sums = charges.group_by(STEP_KEY).agg(pl.col(*_WASTE).fill_null(0).cum_sum().last())
    carried = sums.filter(pl.col("step").is_null()).select(
        "session_key", pl.col(*_WASTE).name.prefix("carried_")
    )
    noise = pl.col("noise_tokens") * pl.col("billed")
    weights = (noise, noise * ratio(pl.col("cost_usd"), pl.col("context_tokens")))
    return joined(joined(steps, sums, STEP_KEY), carried, "session_key").select(
        *STEP_KEY,
        "noise_tokens",
        *(
            pl.sum_horizontal(
                name, pl.col(f"carried_{name}") * ratio(weight, weight.sum().over("session_key"))
            )
            for name, weight in zip(_WASTE, weights, strict=True)
        ),
    )


def with_exact_waste(steps: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """Scales the steps' waste to add up to their session's, which is rounded and may be unknown."""

    def scaled(name: str) -> pl.Expr:
        share = ratio(pl.col(name), pl.col(name).sum().over("session_key")).fill_null(0)
        return share * pl.col(f"all_{name}")

    totals = sessions.select("session_key", pl.col(*_WASTE).name.prefix("all_"))
    so_far = pl.col("wasted_tokens").cum_sum().round().cast(pl.Int64)
    return (
        joined(steps, totals, "session_key")
        .with_columns(*map(scaled, _WASTE))
        .with_columns(
            (so_far - so_far.shift(fill_value=0)).over("session_key"),
            pl.when(pl.col("cost_usd").is_not_null()).then("wasted_usd"),
        )
        .select(steps.columns)
    )


def _held(messages: pl.DataFrame, claims: pl.DataFrame, thresholds: Thresholds) -> pl.DataFrame:
    """Each portion of a message goes to the claim that begins first."""
    text = ratio(pl.col("tokens"), pl.col("tokens") + pl.col("image_tokens")).fill_null(0)
    excess = excess_share(thresholds)
    shares = {"body": text * (1 - excess), "excess": text * excess, "images": 1 - text}
    claimed = claims.join(messages, on=_MESSAGE_KEY).lazy().drop_nulls("entered_step")
    portions = pl.concat(
        claimed.filter(pl.col("portion").fill_null(portion) == portion).with_columns(
            portion=pl.lit(portion),
            size=pl.col("scaled_tokens") * share * pl.col("share").fill_null(1),
        )
        for portion, share in shares.items()
    )
    return collected(
        portions.with_columns(since=pl.max_horizontal("since", "entered_step"))
        .filter(
            pl.col("size") > 0,
            pl.col("left_step").is_null() | (pl.col("since") < pl.col("left_step")),
        )
        .sort(*_MESSAGE_KEY, "portion", "since", "rank", "finding")
        .unique((*_MESSAGE_KEY, "portion"), keep="first", maintain_order=True)
        .with_columns(is_new=pl.col("since") == pl.col("entered_step"))
    )


def _noise(held: pl.DataFrame, steps: pl.DataFrame) -> pl.Expr:
    sizes = {"all": pl.col("size"), "fresh": pl.when("is_new").then("size")}
    live = live_sizes(held, steps, "since", sizes)
    new, context = live["new_fresh"], pl.col("context_tokens")
    noise = (pl.col("fit") * (live["new_all"] + live["old_all"] - new) + new).round().cast(pl.Int64)
    return noise.clip(0, context)


def _carrying(held: pl.LazyFrame, steps: pl.LazyFrame) -> pl.LazyFrame:
    return with_carrying_costs(held, steps).select(
        *CHARGE_KEY,
        wasted_tokens="carried_tokens",
        wasted_usd="carried_usd",
        noise_tokens=pl.col("size") * pl.col("last_fit") * pl.col("left_step").is_null(),
    )


def _writing(held: pl.LazyFrame, steps: pl.LazyFrame) -> pl.LazyFrame:
    """A reply that was waste from the start was also paid for as output."""
    authors = steps.select(
        "session_key", "billed", "output_tokens", "output_price", from_step="step"
    )
    written = pl.col("size").sum().over("session_key", "from_step")
    tokens = (
        pl.col("billed") * pl.col("size") * (pl.col("output_tokens") / written).clip(upper_bound=1)
    )
    return (
        held.filter("is_new", role="assistant")
        .join(authors, on=("session_key", "from_step"))
        .select(
            *CHARGE_KEY,
            step="from_step",
            wasted_tokens=tokens,
            wasted_usd=tokens * pl.col("output_price") / 1e6,
        )
    )


def _rewriting(rewrites: pl.LazyFrame, steps: pl.LazyFrame) -> pl.LazyFrame:
    """Charges the premium over a cache read, except on tokens that other findings have paid for."""
    tokens = (
        pl.col("billed")
        * pl.col("rewritten")
        * (1 - pl.col("noise_tokens") / pl.col("context_tokens"))
    )
    return rewrites.join(steps, on=STEP_KEY).select(
        *CHARGE_KEY,
        "step",
        wasted_tokens=tokens,
        wasted_usd=tokens * (pl.col("fresh_price") - pl.col("cached_price")).clip(0) / 1e6,
    )
