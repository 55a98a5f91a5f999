"""How much each step repeats the steps before it in its thread."""

import math

import polars as pl
from rapidfuzz import fuzz, process

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.tables import REPETITION_SCORES, THREAD_KEY
from ctxrot_pipeline.stages.read.scores import overlap

SCORES = (*REPETITION_SCORES, "scores_approximate", "self_repetition")
# What Python's `split` takes for white space, unless it is one plain space already.
_NO_SINGLE_SPACE = r"[\s\x1c-\x1f]{2,}|[^\S ]|[\x1c-\x1f]"
# Scoring takes many times the memory of its text, so a few threads are scored at a time.
_BYTES_PER_PASS = 4_000_000


def with_repetition(steps: pl.DataFrame, limits: Limits) -> pl.DataFrame:
    """Replace `text` with its scores. A step without text gets none, and is stepped over."""
    scored = (
        steps.drop_nulls("text")
        .select(*THREAD_KEY, "step", "text")
        .sort(*THREAD_KEY, "step")
        .with_columns(thread_id=pl.struct(*THREAD_KEY).rle_id())
    )
    so_far = pl.col("text").str.len_bytes().cast(pl.Int64).cum_sum()
    passes = scored.with_columns(number=so_far // _BYTES_PER_PASS).with_columns(
        pl.col("number").first().over("thread_id")
    )
    scores = pl.concat(_scores(part, limits) for part in passes.partition_by("number") or [scored])
    return steps.drop("text").join(
        scores, on=("session_key", "step"), how="left", maintain_order="left"
    )


def _scores(scored: pl.DataFrame, limits: Limits) -> pl.DataFrame:
    texts = scored["text"].str.replace_all(_NO_SINGLE_SPACE, " ").str.strip_chars(" ").to_list()
    scored = _with_similarity(scored.drop("text"), texts, limits)
    # Python's idea of case is the definition; Polars' differs slightly.
    scored = scored.with_columns(words=pl.Series(list(map(str.lower, texts)), dtype=pl.String))
    return _with_overlap(scored, limits).select("session_key", "step", *SCORES)


def _previous(column: str) -> pl.Expr:
    return pl.when(pl.col("thread_id") == pl.col("thread_id").shift()).then(pl.col(column).shift())


def _with_overlap(scored: pl.DataFrame, limits: Limits) -> pl.DataFrame:
    # Equal texts are folded into one first, or an endless loop would cost its length squared.
    scored = scored.with_columns(digest=pl.struct("thread_id", "words").hash()).with_columns(
        is_new=pl.col("digest").is_first_distinct()
    )
    texts = (
        scored.filter("is_new")
        .select("thread_id", "digest", "words", text_id=pl.int_range(pl.len(), dtype=pl.Int64))
        .with_columns(thread_start=pl.col("text_id").min().over("thread_id"))
    )
    scored = scored.join(
        texts.select("digest", "text_id", "thread_start"), on="digest", maintain_order="left"
    ).with_columns(other_id=_previous("text_id"))
    grams, word_counts = overlap.word_trigrams(texts)
    sizes, grams = overlap.gram_counts(grams, texts), overlap.shared_grams(grams)
    is_same = pl.col("text_id") == pl.col("other_id")
    pairs = scored.select("text_id", "other_id").filter(~is_same).unique()
    distinct_grams = pl.lit(sizes).gather(pl.col("text_id"))
    with_itself = (distinct_grams > 0).cast(pl.Float64)
    words = pl.lit(word_counts).gather(pl.col("text_id"))
    return (
        scored.drop("words")
        .join(overlap.pair_overlap(grams, sizes, pairs), on=pairs.columns, how="left")
        .join(overlap.best_earlier_overlap(grams, sizes, texts, limits), on="text_id", how="left")
        .with_columns(
            ngram_jaccard=pl.when(is_same).then(with_itself).otherwise("jaccard").fill_null(0.0),
            cumulative_max=pl.when("is_new")
            .then(pl.max_horizontal("best", "jaccard", 0.0))
            .otherwise(with_itself),
            self_repetition=pl.when(words > 2)
            .then(1 - distinct_grams / (words - 2))
            .otherwise(0.0),
            scores_approximate=pl.col("scores_approximate")
            | (pl.col("is_new") & overlap.is_past_exact_limit(limits)),
        )
    )


def _with_similarity(scored: pl.DataFrame, texts: list[str], limits: Limits) -> pl.DataFrame:
    limit = limits.exact_similarity_characters
    rows = scored.with_row_index("row").select(_previous("row")).drop_nulls()["row"]
    pairs = {row + 1: (texts[row + 1], texts[row]) for row in rows.to_list()}
    similarity, is_long = [0.0] * len(texts), [False] * len(texts)
    for row, (text, before) in pairs.items():
        if before != text and min(len(text), len(before)) > limit:
            similarity[row], is_long[row] = _piecewise_ratio(text, before, limit), True
    exact = [row for row in pairs if not is_long[row]]
    for row, value in zip(exact, _ratios([pairs[row] for row in exact]), strict=True):
        similarity[row] = value
    return scored.with_columns(
        sequence_similarity=pl.Series(similarity, dtype=pl.Float64),
        scores_approximate=pl.Series(is_long, dtype=pl.Boolean),
    )


def _ratios(pairs: list[tuple[str, str]]) -> list[float]:
    if not pairs:
        return []
    texts, others = zip(*pairs, strict=True)
    scores = process.cpdist(texts, others, scorer=fuzz.ratio, dtype="float64", workers=-1)
    return [score / 100 for score in scores.tolist()]


def _piecewise_ratio(text: str, other: str, limit: int) -> float:
    """A lower bound in linear time: matches count only within aligned pieces of both texts."""
    count = math.ceil(max(len(text), len(other)) / limit)

    def piece(whole: str, index: int) -> str:
        return whole[len(whole) * index // count : len(whole) * (index + 1) // count]

    pairs = [(piece(text, index), piece(other, index)) for index in range(count)]
    weighted = zip(_ratios(pairs), (len(a) + len(b) for a, b in pairs), strict=True)
    return sum(score * length for score, length in weighted) / (len(text) + len(other))
