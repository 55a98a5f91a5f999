"""Tokens of providers that no rule names, known by being long and random."""

import re
from collections.abc import Iterator

from ctxrot_pipeline.privacy.redaction.settings import Span

SHORTEST_RANDOM = 32
# A longer run of base64 is an image or other data.
_LONGEST = 400
_RUN = re.compile(rf"(?<![\w+/=-])[\w+/=-]{{{SHORTEST_RANDOM},}}+", re.ASCII)
_WORD = re.compile(rf"[\w-]{{{SHORTEST_RANDOM},}}+", re.ASCII)
_ESCAPED = re.compile(r"\\[nrt]|[\[;]\d{0,3}m|%[0-9A-Fa-f]{2}")
# Ids of calls, messages and sessions, and checksums.
_NO_SECRET = re.compile(
    r"(?:^|[_-])(?:msg|toolu|srvtoolu|tooluse|call|req|resp|chatcmpl|gen|run|ses|session|prt|thread"
    r"|asst|file|evt|id|sha\d*)[_-]"
)
_LOWER, _UPPER, _DIGIT = (re.compile(each) for each in ("[a-z]", "[A-Z]", r"\d"))
_SYLLABLES = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{5,}|[_-]")
# Random letters and digits have about a quarter of theirs in such runs, and names have most.
_MOST_IN_SYLLABLES, _LEAST_OF_A_CASE = 0.62, 0.12
# The widths at which PEM and MIME break base64 into lines.
_LINE_WIDTHS = (64, 76)


def random_spans(text: str) -> Iterator[Span]:
    for run in _RUN.finditer(text):
        start, end = run.span()
        if start and (escaped := _ESCAPED.match(text, start - 1)):
            start = escaped.end()
        if not _is_data(text, start, end):
            words = _WORD.finditer(text, start, end)
            yield from (word.span() for word in words if _is_random(word[0]))


def _is_data(text: str, start: int, end: int) -> bool:
    is_wrapped = end - start in _LINE_WIDTHS and bool(_RUN.search(text, end, end + 60))
    run = text[start + 1 : end]
    return end - start > _LONGEST or is_wrapped or "+" in run or run.endswith("=")


def _is_random(word: str) -> bool:
    least = _LEAST_OF_A_CASE * len(word)
    return (
        len(_UPPER.findall(word)) >= least
        and len(_LOWER.findall(word)) >= least
        and bool(_DIGIT.search(word))
        and sum(map(len, _SYLLABLES.findall(word))) <= _MOST_IN_SYLLABLES * len(word)
        and not _NO_SECRET.search(word[:16])
    )
