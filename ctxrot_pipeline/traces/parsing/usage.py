"""The one step that turns any producer's token counts into ours, and checks them.

A format describes its usage object as a `Dialect`. In our terms, the context includes cached
tokens and the output includes reasoning.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity, describe
from ctxrot_pipeline.traces.model import Step, Usage
from ctxrot_pipeline.traces.parsing.fields import LARGEST_NUMBER, Fields

# By role, such as "input" or "cache_read". None is a count that is there but unusable.
Counts = dict[str, int | None]
# A key, its role if it has one, its rank among that role's keys, and whether it is watched.
_Meaning = tuple[str, str | None, int, bool]

COUNTS = (
    *("context_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("cache_write_1h_tokens", "reasoning_tokens", "web_searches"),
)
_LEAVES_OUT_THINKING = re.compile("gemini|grok", re.IGNORECASE)
_LONGEST_KEY = 80


class Dialect:
    """Where a producer keeps each count, as dotted keys with spaces between; the first set wins.

    The roles are `input`, `more_input` (never part of `input`), `output`, `cache_read`,
    `cache_write`, `cache_write_5m`, `cache_write_1h`, `reasoning`, `web_searches` and `total`.

    Args:
        cache_in_input: Whether `input` usually includes the cached tokens.
        reasoning_in_output: Whether `output` usually includes the reasoning.
        cache_varies: Whether the first may differ from call to call, as the total then shows.
        watched: The keys that hold token counts or costs, with wildcards.
        ignored: Those of them that are known, and counted under another key or not billed.
    """

    def __init__(
        self,
        keys: Mapping[str, str],
        *,
        cache_in_input: bool = True,
        reasoning_in_output: bool = True,
        cache_varies: bool = True,
        watched: str = "*",
        ignored: str = "",
    ) -> None:
        self.cache_in_input, self.reasoning_in_output = cache_in_input, reasoning_in_output
        self.cache_varies = cache_varies
        self.roles = {
            key: (role, rank) for role in keys for rank, key in enumerate(keys[role].split())
        }
        self._watched, self._ignored = (
            re.compile("|".join(map(translate, names.split() or [""])))
            for names in (watched, ignored)
        )

    def counts(self, source: Fields) -> Counts:
        found: Counts = {}
        self._gather(source, "", found, {})
        return found

    def read(self, source: Fields, model: str | None = None) -> Usage:
        return settled(self.counts(source), self, source, model)

    @lru_cache(maxsize=1024)  # noqa: B019 - dialects last as long as their modules
    def _meanings(self, path: str, keys: tuple[str, ...]) -> list[_Meaning]:
        """A producer writes the same keys for every call, so they are looked up once."""
        meanings = []
        for key in keys:
            role, rank = self.roles.get(path + key, (None, 0))
            if role or not self._ignored.match(path + key):
                meanings.append((key, role, rank, bool(self._watched.match(path + key))))
        return meanings

    def _gather(self, source: Fields, path: str, found: Counts, ranks: dict[str, int]) -> None:
        given = source.value if type(source.value) is dict else {}
        for key, role, rank, is_watched in self._meanings(path, tuple(given)):
            if (value := given[key]) is None:
                continue
            if role:
                if role not in ranks or rank < ranks[role]:
                    is_plain = type(value) is int and 0 <= value <= LARGEST_NUMBER
                    found[role], ranks[role] = value if is_plain else source.count(key), rank
            elif type(value) is dict:
                self._gather(source.child(key), f"{path}{key}.", found, ranks)
            elif is_watched and value and _is_number(value):
                name = (path + key)[:_LONGEST_KEY]
                message = f"The usage field {name} is unknown, and is in no figure."
                source.note(Code.UNKNOWN_USAGE, message, Severity.WARNING)


def settled(counts: Counts, dialect: Dialect, source: Fields, model: str | None = None) -> Usage:
    """The producer's own total decides whether cache and reasoning are parts or additions."""
    fresh, output, reasoning = counts.get("input"), counts.get("output"), counts.get("reasoning")
    read, write = counts.get("cache_read"), counts.get("cache_write")
    # LangChain leaves the sum at 0 where it gives the writes by lifetime.
    by_lifetime = (counts.get("cache_write_5m") or 0) + (counts.get("cache_write_1h") or 0)
    write = write or by_lifetime or write
    cached, more = (read or 0) + (write or 0), counts.get("more_input") or 0
    if not fresh and not cached:
        # No call reads nothing: these zeros are a recorder's default.
        return Usage(output_tokens=output or None)
    cannot_be_inside = fresh is not None and fresh < cached
    added_input = cached if cannot_be_inside or not dialect.cache_in_input else 0
    is_beside = not dialect.reasoning_in_output or (reasoning or 0) > (output or 0)
    added_output = (reasoning or 0) if is_beside else 0
    total = counts.get("total")
    if total and fresh is not None:
        rest = total - fresh - more - (output or 0)
        ways = [
            (of_input, of_output)
            for of_input in (added_input, cached - added_input)
            for of_output in (added_output, (reasoning or 0) - added_output)
            if of_input + of_output == rest
        ]
        if ways:
            # Some totals leave the cache out, though the input does so too.
            may_differ = dialect.cache_varies and not cannot_be_inside
            added_input, added_output = ways[0][0] if may_differ else added_input, ways[0][1]
        elif rest > added_input and output is None:
            output = rest - added_input
        elif rest > added_input and not reasoning and _LEAVES_OUT_THINKING.search(model or ""):
            added_output = reasoning = rest - added_input
        else:
            # Anthropic's input counts leave the cache out, even where no field names it.
            if not cached and "claude" in (model or "").lower():
                added_input += max(rest, 0)
            message = "A call's token counts don't add up to its own total."
            source.note(Code.USAGE_MISMATCH, message, Severity.WARNING)
    elif cannot_be_inside and dialect.cache_in_input:
        source.note(
            Code.AMBIGUOUS_USAGE,
            "The input count should include cached tokens but is below them, so they were added.",
        )
    is_whole = dialect.cache_in_input or (
        counts.get("cache_read", 0) is not None and counts.get("cache_write", 0) is not None
    )
    return Usage(
        fresh + more + added_input if fresh is not None and is_whole else None,
        None if output is None else output + added_output,
        read,
        write,
        counts.get("cache_write_1h"),
        reasoning,
        web_searches=counts.get("web_searches") or None,
    )


def added(usages: Iterable[Usage]) -> Usage:
    """Counts that are unknown are taken as 0."""
    usages = list(usages)
    sums: dict[str, Any] = {n: sum(getattr(each, n) or 0 for each in usages) for n in COUNTS}
    return Usage(**sums)


def less(total: Usage, parts: Iterable[Usage]) -> Usage:
    """What is left of the total's counts. None of them falls below 0."""
    taken = added(parts)
    rest: dict[str, Any] = {n: max((getattr(total, n) or 0) - getattr(taken, n), 0) for n in COUNTS}
    return Usage(**rest)


def check_session_total(steps: Iterable[Step], stated: Iterable[Usage], source: Fields) -> None:
    """Warn if the session's own total holds tokens that none of its calls does."""

    def tokens(usages: Iterable[Usage]) -> int:
        return sum((each.context_tokens or 0) + (each.output_tokens or 0) for each in usages)

    if tokens(stated) > tokens(step.usage for step in steps):
        message = "A session's own total is more than its calls add up to."
        source.note(Code.USAGE_MISMATCH, message, Severity.WARNING)


def warn_of_unknown_call(source: Fields, key: str) -> None:
    """For an entry that has usage, though its `key` is not that of a model call."""
    message = f"An entry whose {key} is {describe(source.raw(key))} has usage, and is in no figure."
    source.note(Code.UNKNOWN_USAGE, message, Severity.WARNING)


def _is_number(value: object) -> bool:
    return type(value) in (int, float) or (
        type(value) is str and value.isdecimal() and bool(value.strip("0"))
    )
