"""The exception that reaches users as a sentence instead of a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """The job can't be done as asked: a missing path, a bad option, nothing readable."""


class NothingToReportError(UsageError):
    """The input holds no session that can be read."""


class EmptyInputError(NothingToReportError):
    """Nothing is wrong with the input: no session has been recorded in it yet."""


def require_known(place: str, keys: Iterable[object], known: Collection[str]) -> None:
    """Raises `ValueError` at a misspelt setting, which would otherwise do nothing."""
    for key in keys:
        if key not in known:
            close = get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
            raise ValueError(f"{place} has an unknown key {key!r} ({hint})")
