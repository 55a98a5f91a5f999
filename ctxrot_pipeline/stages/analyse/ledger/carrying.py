"""What it costs to carry a message through later calls, for both the waste and the spend."""

from collections.abc import Mapping

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, collected, joined, ratio


def live_sizes(
    table: pl.DataFrame, steps: pl.DataFrame, start: str, sizes: Mapping[str, pl.Expr]
) -> pl.DataFrame:
    """At each step, `new_NAME` is what begins there of a size, and `old_NAME` what remains."""
    rows = table.lazy().drop_nulls(start).select("session_key", start, "left_step", **sizes)
    sums = steps.lazy().select(*THREAD_KEY, "step")
    for side, column in (("new", start), ("ended", "left_step")):
        at_steps = rows.drop_nulls(column).group_by("session_key", step=column)
        sums = joined(sums, at_steps.agg(pl.col(*sizes).sum().name.prefix(f"{side}_")), STEP_KEY)

    def live(name: str) -> list[pl.Expr]:
        began, ended = (pl.col(f"{side}_{name}").fill_null(0) for side in ("new", "ended"))
        old = ((began - ended).cum_sum().over(THREAD_KEY) - began).clip(0)
        return [began, old.alias(f"old_{name}")]

    return collected(sums.select(each for name in sizes for each in live(name)))


def with_unit_costs(steps: pl.DataFrame, messages: pl.DataFrame, counts: pl.Expr) -> pl.DataFrame:
    """The cache holds the start of a prompt, so old tokens are cheaper than new ones.

    `steps` lie thread by thread. Only those that `counts` picks are charged.
    """
    new, old = live_sizes(messages, steps, "entered_step", {"size": pl.col("scaled_tokens")})
    context, prefix = pl.col("context_tokens"), pl.col("prefix")
    read = pl.col("cache_read_tokens").fill_null(0)

    def price(cached_share: pl.Expr) -> pl.Expr:
        share = cached_share.fill_null(0).clip(0, 1)
        return (share * pl.col("cached_price") + (1 - share) * pl.col("fresh_price")).fill_null(
            0
        ) / 1e6

    def from_here_on(value: pl.Expr) -> pl.Expr:
        return value.cum_sum(reverse=True).over(THREAD_KEY)

    billed = (~pl.col("copied") & counts & context.is_not_null()).cast(pl.Float64)
    return collected(
        steps.lazy()
        .with_columns(prefix=(context - new).clip(0), old=old, new=new, billed=billed)
        .with_columns(
            # A context can shrink without a trace of what left; it then holds less of each.
            fit=pl.min_horizontal(ratio(prefix, pl.col("old")), 1.0),
            old_price=price(ratio(read, prefix)),
            new_price=price(ratio(read - prefix, context - prefix)),
        )
        .with_columns(old_tokens=pl.col("billed") * pl.col("fit"))
        .with_columns(old_usd=pl.col("old_tokens") * pl.col("old_price"))
        .with_columns(
            later_tokens=from_here_on(pl.col("old_tokens")),
            later_usd=from_here_on(pl.col("old_usd")),
            last_fit=pl.col("fit").last().over(THREAD_KEY),
        )
    )


def with_carrying_costs(held: pl.LazyFrame, steps: pl.LazyFrame) -> pl.LazyFrame:
    """What each `size` costs from the step `since` until it leaves. `steps` have unit costs."""
    at_start = steps.select(
        "session_key",
        "billed",
        "new_price",
        "last_fit",
        pl.col("^(old|later)_(tokens|usd)$"),
        since="step",
    )
    at_end = steps.select(
        "session_key", left_step="step", after_tokens="later_tokens", after_usd="later_usd"
    )

    def total(unit: str, when_new: pl.Expr) -> pl.Expr:
        as_old = pl.col(f"later_{unit}") - pl.col(f"after_{unit}").fill_null(0)
        return (
            pl.col("size") * (as_old + pl.col("is_new") * (when_new - pl.col(f"old_{unit}")))
        ).clip(0)

    return joined(
        held.join(at_start, on=("session_key", "since")), at_end, ("session_key", "left_step")
    ).with_columns(
        carried_tokens=total("tokens", pl.col("billed")),
        carried_usd=total("usd", pl.col("billed") * pl.col("new_price")),
    )
