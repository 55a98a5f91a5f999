"""What a project's sessions each had to learn again: the same files, and the same briefings."""

import polars as pl

from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.core.tables import (
    CALL_KEY,
    STEP_KEY,
    Tables,
    collected,
    joined,
    known_sum,
    ratio,
)
from ctxrot_pipeline.traces.model import MAIN_THREAD


def things_learned(tables: Tables) -> pl.DataFrame:
    """Each file that a session read and each briefing that it got, once."""
    sessions = tables.sessions.lazy().drop_nulls("project")
    # A resumed session's copied history was not learnt again.
    steps = (
        tables.steps.lazy()
        .filter(~pl.col("copied"), thread=MAIN_THREAD)
        .join(sessions, on="session_key", how="semi")
    )
    steps = collected(steps.select(*STEP_KEY, "cached_price", "fresh_price")).lazy()
    results = (
        tables.tool_calls.lazy()
        .filter(~pl.col("failed").fill_null(False))
        .select(*CALL_KEY, "output_tokens")
    )
    files = (
        tables.file_accesses.lazy()
        .filter(effect=Effect.READ.value)
        .join(steps, on=STEP_KEY)
        .join(results, on=CALL_KEY)
        .with_columns(
            item=pl.col("path").hash(),
            tokens=pl.col("output_tokens") // pl.len().over(CALL_KEY),
            price="cached_price",
        )
    )
    texts = (
        tables.messages.lazy()
        .drop_nulls("folded_hash")
        .join(steps.rename({"step": "entered_step"}), on=("session_key", "entered_step"))
        .with_columns(item="folded_hash", step="entered_step", price="fresh_price")
    )
    firsts = (
        items.sort("session_key", "step", "tokens")
        .unique(("session_key", "item"), keep="first")
        .select("session_key", "item", "tokens", "price", kind=pl.lit(kind))
        for kind, items in (("files", files), ("texts", texts))
    )
    return pl.concat(map(collected, firsts))


def projects(sessions: pl.DataFrame, learned: pl.DataFrame) -> pl.DataFrame:
    learned = joined(learned, sessions.select("session_key", "project"), "session_key")
    table = (
        sessions.lazy()
        .drop_nulls("project")
        .group_by("project")
        .agg(sessions=pl.len().cast(pl.Int64))
    )
    for name in ("files", "texts"):
        table = joined(table, _repeats(learned.lazy().filter(kind=name), name), "project")

    def of_several(value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col("sessions") > 1).then(value)

    def both(suffix: str) -> pl.Expr:
        parts = [pl.col(f"{name}_{suffix}") for name in ("files", "texts")]
        return pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts))

    figures = table.sort("project").select(
        "project",
        "sessions",
        repeated_files=of_several(pl.col("files_repeated")),
        repeated_texts=of_several(pl.col("texts_repeated")),
        continuity_index=of_several(100 * pl.mean_horizontal("files_unique", "texts_unique")),
        continuity_tax_tokens=of_several(both("tokens")),
        continuity_tax_usd=of_several(both("usd")),
    )
    return collected(figures)


def _repeats(items: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """All copies of an item but the smallest are the tax."""
    is_copy = pl.col("is_copy")
    figures = {
        "repeated": pl.col("item").filter(is_copy).n_unique().cast(pl.Int64),
        "unique": ratio((~is_copy).sum(), pl.len()),
        "tokens": known_sum(pl.col("tokens") * is_copy),
        "usd": known_sum(pl.col("tokens") * is_copy * pl.col("price") / 1e6),
    }
    return (
        items.sort("tokens", "session_key", "item")
        .with_columns(is_copy=~pl.struct("project", "item").is_first_distinct())
        .group_by("project")
        .agg(figure.alias(f"{name}_{key}") for key, figure in figures.items())
    )
