"""Where a session's tokens and dollars went."""

import polars as pl

from ctxrot_pipeline.core.tables import ratio

PART_TITLES = {
    "standing": "Standing context",
    "demos": "Few-shot demos",
    "summaries": "Summaries",
    "user": "Users' messages",
    "replies": "Earlier replies",
    "tool_results": "Tool results",
    "output": "Output",
    "unexplained": "Unexplained",
}

_TRIFLE_USD = 0.005


def spend_by_part(spend: pl.DataFrame) -> pl.DataFrame:
    """The largest first, each with its `share` of the cost or, without prices, of the tokens."""
    weight = pl.col("usd" if spend["usd"].sum() else "tokens")
    # Rounding can leave a trifle below zero, which would read as "$-0.00".
    usd = pl.when(pl.col("usd").is_between(-_TRIFLE_USD, 0)).then(0.0).otherwise("usd")
    return (
        spend.with_columns(
            pl.col("part").replace(PART_TITLES), pl.col("name").fill_null(""), usd=usd
        )
        .with_columns(share=ratio(weight, weight.sum()))
        .sort("share", "tokens", descending=True, nulls_last=True)
    )
