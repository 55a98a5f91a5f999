"""Matching the phrases of the settings."""

import re

import polars as pl

from ctxrot_pipeline.config.phrases import Phrases

# What people and agents mean to say comes first, and pasted output later.
_OPENING = 400


class Wording:
    """A phrase counts at the start of a word."""

    def __init__(self, phrases: Phrases) -> None:
        self._listed = {
            name: "|".join(pl.escape_regex(_plain(each)) for each in listed)
            for name in vars(phrases)
            if (listed := phrases.with_built_in(name))
        }
        self._patterns = {
            name: re.compile(f"(?<![a-z])(?:{listed})") for name, listed in self._listed.items()
        }

    def says(self, name: str, text: str | None) -> bool:
        return bool(text and name in self._patterns and self._patterns[name].search(opening(text)))

    def each_says(self, name: str, openings: pl.Expr) -> pl.Expr:
        """The same for a column that `opening` filled, in a small part of the time."""
        if name not in self._listed:
            return pl.lit(False)
        return openings.str.contains(f"(?:^|[^a-z])(?:{self._listed[name]})").fill_null(False)

    def opens_with(self, name: str, text: str | None) -> bool:
        return bool(text and self._patterns[name].match(opening(text).lstrip()))


def opening(text: str) -> str:
    return _plain(text[:_OPENING])


def _plain(text: str) -> str:
    return text.lower().replace("\u2019", "").replace("'", "")
