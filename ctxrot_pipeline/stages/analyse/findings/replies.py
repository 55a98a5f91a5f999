"""Replies that repeat the one before, dwindle, or run away repeating themselves."""

import polars as pl

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.core.tables import THREAD_KEY
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    commonest,
    exchanges,
    grouped,
    runs,
    spans,
)
from ctxrot_pipeline.stages.analyse.findings.neighbours import before


def repetition(ledger: Ledger) -> Found:
    overlap = pl.col("ngram_jaccard")
    # Paging, batch edits, polls and one prompt over many inputs can't help repeating their words.
    is_idle = (
        (pl.col("learns_nothing") | ~pl.col("acts")) & ~pl.col("stands_alone") & ~pl.col("waits")
    )
    # Telling the user what a call has just done or concluded is no repeat.
    reports = ~pl.col("acts") & before(pl.col("acts")).fill_null(False)
    repeating = runs(
        ledger.steps.with_columns(reports=reports).drop_nulls("ngram_jaccard"),
        (overlap > ledger.thresholds.repetition) & is_idle & ~pl.col("reports"),
    )
    # Asked again, to say much the same once more is an answer.
    is_answer = (pl.len() == 1) & (pl.col("hears_user") & ~pl.col("acts")).all()
    repeating = repeating.filter(~is_answer.over(FINDING_KEY))
    findings = spans(
        repeating, tool_name=commonest("tool_name"), highest=overlap.max()
    ).with_columns(
        evidence=pl.format(
            "Up to {}% of the wording overlaps the reply before.",
            (pl.col("highest") * 100).floor().cast(pl.Int64),
        )
    )
    return Found(findings, _replies(ledger, repeating, overlap))


def collapses(ledger: Ledger) -> Found:
    limits, own_words = ledger.thresholds, pl.col("self_repetition")
    # Where a tool's arguments make up the text, the repeats are its data.
    is_prose = ~pl.col("acts") | (pl.col("prose_characters") >= pl.col("text_tokens"))
    runaway = ledger.steps.filter(
        own_words >= limits.degenerate_share,
        pl.col("text_tokens") >= limits.degenerate_least_tokens,
        is_prose,
        ~pl.col("structured"),
    ).with_columns(finding=-pl.col("step"), first_step="step", last_step="step")
    evidence = pl.format(
        "{}% of a reply of {} tokens repeats its own words.",
        (own_words * 100).floor().cast(pl.Int64),
        grouped(pl.col("text_tokens")),
    )
    findings = pl.concat(
        [runaway.with_columns(evidence=evidence), _dwindling(ledger)], how="diagonal_relaxed"
    )
    return Found(findings, _replies(ledger, runaway, own_words))


def _replies(ledger: Ledger, steps: pl.DataFrame, share: pl.Expr) -> pl.DataFrame:
    return exchanges(ledger, steps.with_columns(share=share), "share").filter(role="assistant")


def _dwindling(ledger: Ledger) -> pl.DataFrame:
    """Short calls are normal. A collapse is when the words around them go, and don't come back."""
    limits = ledger.thresholds
    size, prose = pl.col("size"), pl.col("prose")
    is_opening = pl.int_range(pl.len()) < pl.max_horizontal(pl.len() // 3, limits.collapse_steps)

    def at_first(value: pl.Expr) -> pl.Expr:
        # Agents say less when they call a tool, so calls are compared with calls.
        among_like = value.filter("opening").median().over(*THREAD_KEY, "acts")
        return (
            pl.when("acts")
            .then(among_like)
            .otherwise(value.filter("opening").median().over(THREAD_KEY))
        )

    steps = (
        ledger.steps.filter(~pl.col("failed"), ~pl.col("redundant"), ~pl.col("waits"))
        .with_columns(size=pl.coalesce("text_tokens", "output_tokens"))
        .drop_nulls("size")
        # A call without a word is how most agents work.
        .filter(
            ~pl.col("acts") | pl.col("prose_characters").ne_missing(0) | pl.col("learns_nothing")
        )
        .with_columns(
            prose=pl.col("prose_characters").fill_null(size * CHARACTERS_PER_TOKEN),
            opening=is_opening.over(THREAD_KEY),
            epoch=pl.col("after_compaction").cum_sum(),
        )
        .with_columns(usual_size=at_first(size), usual_prose=at_first(prose))
        .with_columns(
            is_bare=~pl.col("opening")
            & (prose <= limits.collapse_characters)
            & (pl.col("usual_prose") > limits.collapse_characters)
            & (prose <= pl.col("usual_prose") * limits.collapse_share)
        )
    )
    # One closing answer is no recovery.
    later_words = (
        (~pl.col("is_bare").fill_null(False)).cum_sum(reverse=True).over(*THREAD_KEY, "epoch")
    )
    bare = runs(steps, pl.col("is_bare") & (later_words <= 1), limits.collapse_steps)
    shrunk = bare.filter((size.median() <= pl.col("usual_size").first() / 2).over(FINDING_KEY))
    return spans(
        shrunk,
        size=size.median(),
        usual=pl.col("usual_size").first(),
    ).with_columns(
        evidence=pl.format(
            "{} replies in a row had about {} tokens, against {} early in the thread.",
            "occurrences",
            grouped(size),
            grouped(pl.col("usual")),
        )
    )


COLLAPSE = Kind(
    "collapse",
    "Collapsed completions",
    "Catch collapsing replies",
    "replies that dwindle to almost nothing, or that repeat their own words",
    "Limit the length of a reply, and when replies degrade start again from a summary of the work.",
    collapses,
    certain=True,
)
REPETITION = Kind(
    "repetition",
    "Repetition",
    "Avoid repeated replies",
    "replies that repeat the wording of the one before, and bring nothing new",
    "When a reply nearly repeats the last, tell the model so, and have it state a new plan or "
    "hand over.",
    repetition,
    certain=True,
)
