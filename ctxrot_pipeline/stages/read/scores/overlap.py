"""Jaccard overlap of word 3-grams between the texts of a thread, for all threads at once.

Texts are numbered from 0 as `text_id`, thread after thread and in order within each.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ctxrot_pipeline.config import Limits

_Numbers = NDArray[np.int64]

# Bounds the memory of one pass to a few tens of megabytes.
_PAIRS_PER_PASS = 500_000
_LOW_BITS = 1 << 32
# An odd number whose bits look random: 2**64 over the golden ratio.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def word_trigrams(texts: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct (`gram`, `text_id`) pairs, sorted, and the number of words in each text.

    Two threads never share a gram.
    """
    split = texts["words"].str.split(" ")
    words, counts = split.explode().hash().to_numpy(), split.list.len()
    holders = np.repeat(texts["text_id"].to_numpy(), counts.to_numpy())
    threads = np.repeat(texts["thread_start"].hash().to_numpy(), counts.to_numpy())[2:]
    grams = (((words[:-2] * _MIXER + words[1:-1]) * _MIXER + words[2:]) ^ threads) * _MIXER
    # A gram's high bits and its text in one integer, which sorts several times faster than two.
    bits = np.uint64(texts.height.bit_length())
    packed = (grams >> bits << bits | holders[2:].astype(np.uint64))[holders[:-2] == holders[2:]]
    packed.sort()
    packed = packed[np.diff(packed, prepend=~packed[:1]) != 0]
    gram = packed >> bits
    text_id = (packed - (gram << bits)).astype(np.int64)
    return pl.DataFrame({"gram": gram, "text_id": text_id}), counts


def gram_counts(grams: pl.DataFrame, texts: pl.DataFrame) -> pl.Series:
    """The size of each text's set of grams, by `text_id`."""
    return pl.Series(np.bincount(grams["text_id"].to_numpy(), minlength=texts.height))


def shared_grams(grams: pl.DataFrame) -> pl.DataFrame:
    """Most grams are in one text alone, and play no part in any overlap."""
    gram = pl.col("gram")
    return grams.filter((gram == gram.shift()) | (gram == gram.shift(-1)))


def pair_overlap(grams: pl.DataFrame, sizes: pl.Series, pairs: pl.DataFrame) -> pl.DataFrame:
    """`jaccard` for those pairs of different texts, (`text_id`, `other_id`), that share a gram."""
    gram, text_id, other_id = pl.col("gram"), pl.col("text_id"), pl.col("other_id")
    # Most pairs are neighbours, and so are the rows of a gram that they share.
    of_neighbours = (
        grams.filter(gram == gram.shift(), text_id == text_id.shift() + 1)
        .group_by(text_id)
        .agg(shared=pl.len())
        .select(text_id, other_id=text_id - 1, shared="shared")
    )
    apart = pairs.filter(other_id != text_id - 1)
    held = grams.filter(text_id.is_in(pl.concat(apart.get_columns()).implode()))
    of_others = (
        apart.join(held, on="text_id")
        .join(held.rename({"text_id": "other_id"}), on=("gram", "other_id"), how="semi")
        .group_by("text_id", "other_id")
        .agg(shared=pl.len())
    )
    return pl.concat([of_neighbours, of_others]).select(text_id, other_id, jaccard=_jaccard(sizes))


def best_earlier_overlap(
    grams: pl.DataFrame, sizes: pl.Series, texts: pl.DataFrame, limits: Limits
) -> pl.DataFrame:
    """`best` for each text that shares a gram with an earlier one of its thread."""
    text_id, gram = pl.col("text_id"), pl.col("gram")
    earliest = texts.select(
        pl.when(is_past_exact_limit(limits))
        .then((text_id - limits.cumulative_lookback_texts).clip(0))
        .otherwise("thread_start")
    ).to_series()
    # In this order, the earlier texts that hold a row's gram are the rows just above it.
    run = gram.rle_id().cast(pl.Int64) * _LOW_BITS
    start = (run + text_id).search_sorted(run + pl.lit(earliest).gather(text_id))
    end = pl.int_range(pl.len(), dtype=pl.Int64)
    spans = grams.select(text_id, end=end, count=end - start).filter(pl.col("count") > 0)
    pairs = np.bincount(spans["text_id"], spans["count"], minlength=texts.height)
    passes = pl.Series(pairs.cumsum() // _PAIRS_PER_PASS, dtype=pl.Int64)
    best, size = np.zeros(texts.height), sizes.to_numpy()
    for part in spans.with_columns(number=passes.gather(spans["text_id"])).partition_by("number"):
        own, other, shared = _shared_counts(part, grams["text_id"].to_numpy())
        np.maximum.at(best, own, shared / (size[own] + size[other] - shared))
    return texts.select(text_id, best=best).filter(pl.col("best") > 0)


def is_past_exact_limit(limits: Limits) -> pl.Expr:
    return pl.col("text_id") - pl.col("thread_start") >= limits.exact_cumulative_texts


def _shared_counts(spans: pl.DataFrame, holders: _Numbers) -> tuple[_Numbers, _Numbers, _Numbers]:
    """The pairs of texts that these spans bring together, and how often each."""
    own, end, count = (spans[name].to_numpy() for name in ("text_id", "end", "count"))
    rows = np.arange(count.sum()) + np.repeat(end - count.cumsum(), count)
    pairs, shared = np.unique(np.repeat(own * _LOW_BITS, count) + holders[rows], return_counts=True)
    return pairs // _LOW_BITS, pairs % _LOW_BITS, shared


def _jaccard(sizes: pl.Series) -> pl.Expr:
    own, other = (pl.lit(sizes).gather(pl.col(name)) for name in ("text_id", "other_id"))
    return pl.col("shared") / (own + other - pl.col("shared"))
