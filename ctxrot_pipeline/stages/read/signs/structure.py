"""Telling a table or a listing, whose form repeats, from a reply that ran away."""

import re
from collections.abc import Iterator
from itertools import groupby

from ctxrot_pipeline.inputs.json_values import parse_embedded

_NUMBERING = re.compile(r"^\W*+\d++[.)] ")
_FEWEST_LINES = 5
_LEAST_DISTINCT = 0.8
_SHORTEST = 1000
_MOST_DIVIDERS_IN_A_ROW = 3


def is_structured(text: str) -> bool:
    """Whole JSON, or many lines of which nearly all differ. Only long replies are looked at."""
    if len(text) < _SHORTEST:
        return False
    bare = text.strip().removeprefix("```json").strip("`\n")
    if bare[:1] in "[{" and not isinstance(parse_embedded(bare), str):
        return True
    lines = [
        line if content[0].isalpha() else _NUMBERING.sub("", line)
        for line in text.splitlines()
        if len(content := line.strip()) > 3
    ]
    is_spread = max(map(len, lines), default=0) < len(text) / 2
    lines = list(_without_dividers(lines))
    return is_spread and len(set(lines)) >= max(_FEWEST_LINES, _LEAST_DISTINCT * len(lines))


def _without_dividers(lines: list[str]) -> Iterator[str]:
    """A few lines without a letter or a digit are layout. A long run of them may be a runaway."""
    for has_words, group in groupby(lines, key=lambda line: any(map(str.isalnum, line))):
        run = list(group)
        if has_words or len(run) > _MOST_DIVIDERS_IN_A_ROW:
            yield from run
