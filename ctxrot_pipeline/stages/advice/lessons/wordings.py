"""Bringing together the instructions that were typed in nearly the same words."""

from collections import defaultdict
from itertools import combinations

import polars as pl

# The share of two wordings' stems that must be in both.
_LEAST_OVERLAP = 0.5
# A wording is set against only so many others for each pair of its stems, to bound the time.
_MOST_COMPARED = 5


def leading_wordings(keys: pl.Series) -> dict[str, str]:
    """For each key, the earliest that is like it, so that a lesson keeps its id as it grows."""
    leaders: dict[str, str] = {}
    by_pair: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key in keys.unique(maintain_order=True):
        pairs = list(combinations(key.split(), 2))
        near = (other for pair in pairs for other in by_pair[pair][:_MOST_COMPARED])
        leaders[key] = next((other for other in near if _is_like(key, other)), key)
        if leaders[key] == key:
            for pair in pairs:
                by_pair[pair].append(key)
    return leaders


def _is_like(one: str, other: str) -> bool:
    ours, theirs = set(one.split()), set(other.split())
    is_opposed = "never" in ours ^ theirs
    return not is_opposed and len(ours & theirs) >= _LEAST_OVERLAP * len(ours | theirs)
