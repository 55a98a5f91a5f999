"""Holding a model's answer against the trace."""

import re
from collections.abc import Iterable, Iterator

from ctxrot_pipeline.stages.deep.brief import SECTIONS
from ctxrot_pipeline.stages.deep.dossier import Dossier

_HEADING = re.compile(r"^ {0,3}(?:#{1,6}|(?:\d\. )?\*\*)(.{1,100})", re.MULTILINE)
_DIGITS = r"\d{1,2},\d{3}(?!,?\d)|\d{1,9}"
# With a unit or a fraction, it is an amount.
_NUMBER = rf"#?(?>{_DIGITS})(?!\w|\.\d| ?(?:%|tokens?\b|times\b|calls\b|char))"
_STEP = r"\b(?:step|seq|iteration)"
_LINK = r" ?(?:to|through|and|or|&|-|\u2013) ?"
# Only the plural starts a list: "at step 3, 500 lines came back".
_STEPS = re.compile(
    rf"{_STEP}s {_NUMBER}(?:(?:,?{_LINK}|, ?){_NUMBER})*|{_STEP} {_NUMBER}(?:{_LINK}{_NUMBER})?",
    re.IGNORECASE,
)
_BLOCK_QUOTE = re.compile(r"^ {0,3}> ?(.+)", re.MULTILINE)
_IN_QUOTES = re.compile(r'["\u201c]([^"\u201c\u201d\n]*)["\u201d]')
_IN_BACKTICKS = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_NAME_OR_CALL = re.compile(r"\w+(?:\(.*\))?")
_MARKS = ' "`*\u201c\u201d'
# Shorter ones are mostly terms, not claims about what was said.
_SHORTEST_QUOTE = 30


def missing_sections(report: str) -> list[str]:
    headings = " | ".join(_HEADING.findall(report)).lower()
    return [title for title in SECTIONS if " ".join(title.lower().split()[:2]) not in headings]


def step_numbers(text: str) -> list[int]:
    return [int(number.replace(",", "")) for number in re.findall(_DIGITS, text)]


def unknown_steps(numbers: Iterable[int | None], prose: str, steps: int) -> list[int]:
    named = step_numbers(" ".join(_STEPS.findall(prose)))
    return sorted({n for n in (*numbers, *named) if n is not None and not 1 <= n <= steps})


def unverified_quotes(quotes: list[str], report: str, dossier: Dossier) -> list[str]:
    found = (*_BLOCK_QUOTE.findall(report), *_IN_QUOTES.findall(report), *_code_quotes(report))
    in_report = (text.strip(_MARKS) for text in found)
    claimed = dict.fromkeys(
        [*quotes, *(text for text in in_report if len(text) >= _SHORTEST_QUOTE)]
    )
    return [quote for quote in claimed if not dossier.holds(quote.strip(_MARKS))]


def _code_quotes(report: str) -> Iterator[str]:
    """The quotes in backticks, which leaves out names and the code in recommendations."""
    is_advice = False
    for line in report.splitlines():
        heading = _HEADING.match(line)
        if heading and len(missing := missing_sections(line)) < len(SECTIONS):
            is_advice = "Recommendations" not in missing
        if not is_advice:
            yield from (t for t in _IN_BACKTICKS.findall(line) if not _NAME_OR_CALL.fullmatch(t))
