"""Holding a model's answer against the trace."""

import re
from collections.abc import Iterable

from ctxrot_pipeline.deep.brief import SECTIONS
from ctxrot_pipeline.deep.dossier import Dossier

_HEADING = re.compile(r"^ {0,3}(?:#{1,6}|(?:\d\. )?\*\*)(.{1,100})", re.MULTILINE)
_STEPS = re.compile(
    r"\b(?:steps?|seq) #?(\d{1,9})(?: ?(?:to|and|-|\u2013) ?(\d{1,9}))?(?!\d|[,.]\d|%)",
    re.IGNORECASE,
)
_BLOCK_QUOTE = re.compile(r"^ {0,3}> ?(.+)", re.MULTILINE)
_IN_QUOTES = re.compile(r'["\u201c]([^"\u201c\u201d\n]*)["\u201d]')
# Shorter ones are mostly terms, not claims about what was said.
_SHORTEST_QUOTE = 30


def missing_sections(report: str) -> list[str]:
    headings = " | ".join(_HEADING.findall(report)).lower()
    return [title for title in SECTIONS if " ".join(title.lower().split()[:2]) not in headings]


def unknown_steps(numbers: Iterable[int | None], prose: str, steps: int) -> list[int]:
    named = (int(number) for pair in _STEPS.findall(prose) for number in pair if number)
    return sorted({n for n in (*numbers, *named) if n is not None and not 1 <= n <= steps})


def unverified_quotes(quotes: list[str], report: str, dossier: Dossier) -> list[str]:
    in_report = (
        text.strip(' "`*')
        for pattern in (_BLOCK_QUOTE, _IN_QUOTES)
        for text in pattern.findall(report)
    )
    claimed = dict.fromkeys(
        [*quotes, *(text for text in in_report if len(text) >= _SHORTEST_QUOTE)]
    )
    return [quote for quote in claimed if not dossier.holds(quote)]
