"""Walking one policy through recorded segments, call by call."""

from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice, repeat, starmap
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.core.tables import THREAD_KEY, Columns, frame, joined
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Extent, Memory, Policy, Steps
from ctxrot_pipeline.policies.context import Context, Cut, Item, SummaryWanted
from ctxrot_pipeline.policies.simple import CapOutputs, Mask
from ctxrot_pipeline.stages.replay.columns import in_columns
from ctxrot_pipeline.stages.replay.recordings import Recordings

Segment = dict[str, Any]

_TRAIL: dict[str, Columns] = {
    "calls": {
        "call": pl.Int64,
        "new_history": pl.Float64,
        "unchanged": pl.Float64,
        "compacted": pl.Int64,
        "overflowed": pl.Boolean,
    },
    "summaries": {
        "call": pl.Int64,
        "summary_model": pl.String,
        "read": pl.Float64,
        "unchanged": pl.Float64,
        "length": pl.Int64,
    },
    "losses": {
        "item": pl.Int64,
        "lost_at": pl.Int64,
        "kept_start": pl.Float64,
        "kept_end": pl.Float64,
    },
}
# Stands for a summary's text, of which a replay knows only the length.
_SUMMARY_CHARACTER = "\0"
_REQUEST_TOKENS = len(notices.SUMMARY_REQUEST) // CHARACTERS_PER_TOKEN


@dataclass
class Trail:
    """What a policy did, as rows for Polars."""

    # The call, its history, the part of that which the call before also sent, and what happened.
    calls: list[tuple[int, float, float, int, bool]] = field(default_factory=list)
    # The call that it came before, its model, the history read and unchanged, and its length.
    summaries: list[tuple[int, str | None, float, float | None, int]] = field(default_factory=list)
    # The item, the first call without all of it, and the share that was kept at its start and end.
    losses: list[tuple[int, int, float, float]] = field(default_factory=list)

    def frames(self) -> dict[str, pl.DataFrame]:
        return {
            name: pl.DataFrame(list(zip(*rows, strict=True)), dict(columns), orient="col")
            if (rows := getattr(self, name))
            else frame([], columns)
            for name, columns in _TRAIL.items()
        }


@dataclass(slots=True)
class _Sized(Item):
    """Its tokens on the provider's scale: those of its text, and those that go only with it."""

    size: float = 0.0
    hidden: float = 0.0


class _Arrived(NamedTuple):
    """Running totals over the recorded messages. Those at a call's number came before its own."""

    messages: list[int]
    text_tokens: list[int]
    images: list[int]
    tool_calls: list[int]
    results: list[int]
    replies: list[int]


class _Calls(NamedTuple):
    history: list[float]
    base: list[float]
    fit: list[float]
    now: list[float | None]
    longest_result: list[int]


class _Replayed(Context):
    def __init__(
        self,
        window: int | None,
        segment: Segment,
        items: list[_Sized],
        recorded: tuple[_Calls, _Arrived],
        trail: Trail,
    ) -> None:
        super().__init__(window)
        self.overhead_tokens, self.turn = segment["overhead"], segment["turn"]
        self.tool_names = segment["tool_names"] or []
        # The last call whose messages have arrived, and its history as it is now and as it was.
        self.call: int = segment["first_call"] - 1
        self.history = self._recorded_history = 0.0
        self._coming, (self._calls, self._arrived) = iter(items), recorded
        self._rate, self._trail = segment["tokens_per_character"], trail
        # Where earlier requests ended, as long as nothing before that has changed since.
        self._breakpoints: list[int] | None = [] if segment["look_back"] else None
        self._look_back = segment["look_back"]

    def advance(self, call: int) -> None:
        """Appends all that arrives up to that call."""
        start, end, arrived = self.call + 1, call + 1, self._arrived
        self.items += islice(self._coming, arrived.messages[end] - arrived.messages[start])
        made = arrived.tool_calls[end] - arrived.tool_calls[start]
        self.tool_calls += made
        self.calls_made += made
        self.text_tokens += arrived.text_tokens[end] - arrived.text_tokens[start]
        self.images += arrived.images[end] - arrived.images[start]
        self.whole_results += arrived.results[end] - arrived.results[start]
        self.turn += arrived.replies[end] - arrived.replies[start]
        self.history += self._calls.history[call] - self._recorded_history
        self._recorded_history = self._calls.history[call]
        self.call, self.now = call, self._calls.now[call]

    def extent_at(self, call: int) -> Extent:
        """The most that it would hold up to that call, if it were left alone."""
        start, end, arrived, calls = self.call + 1, call + 1, self._arrived, self._calls
        history = self.history + calls.history[call] - self._recorded_history
        text = self.text_tokens + arrived.text_tokens[end] - arrived.text_tokens[start]
        return Extent(
            self.window,
            self.whole_results + arrived.results[end] - arrived.results[start],
            max(calls.longest_result[start:end]),
            self.overhead_tokens + text,
            len(self.items) + arrived.messages[end] - arrived.messages[start],
            self.images + arrived.images[end] - arrived.images[start],
            self.tool_calls + arrived.tool_calls[end] - arrived.tool_calls[start],
            ceil(max(calls.base[start:end]) + max(calls.fit[start:end]) * history),
        )

    def send_untouched(self, end: int) -> None:
        """Makes the calls before `end`. Each sends all that the one before it did."""
        start, messages = self.call + 1, self._arrived.messages
        change = self.history - self._recorded_history
        histories = [self.history, *(each + change for each in self._calls.history[start:end])]
        self._trail.calls += zip(
            range(start, end), histories[1:], histories, repeat(0), repeat(False), strict=False
        )
        if self._breakpoints is not None:
            shift = len(self.items) - messages[start]
            self._breakpoints += [each + shift for each in messages[start + 1 : end + 1]]
        self.advance(end - 1)
        super().mark_sent()

    def unchanged(self) -> float:
        """The history that the provider can read from its cache."""
        cached = self._cached_items()
        if 2 * cached < len(self.items):
            return _tokens(self.items[:cached])
        return self.history - _tokens(self.items[cached:])

    def mark_sent(self) -> None:
        if self._breakpoints is not None:
            del self._breakpoints[bisect(self._breakpoints, self.changed_from) :]
            self._breakpoints.append(len(self.items))
        super().mark_sent()

    def _cached_items(self) -> int:
        ends, first = self._breakpoints, self.changed_from
        if not ends or ends[-1] <= first:
            return first
        if intact := bisect(ends, first):
            # Calls made together are one block, and so are their results.
            later = map(self.items.__getitem__, range(ends[intact - 1], len(self.items)))
            if not any(islice(groupby(later, attrgetter("role")), self._look_back - 1, None)):
                return ends[intact - 1]
        # The system prompt has a breakpoint of its own.
        return next((n for n in range(first) if self.items[n].role != "system"), first)

    def _rewrite(self, item: Any, cut: Cut, characters: int) -> int | None:
        if cut is Cut.ALL:
            start, end, notice = 0, 0, notices.CLEARED
        elif cut is Cut.MIDDLE:
            start = end = notices.kept_at_each_end(characters)
            notice = notices.MIDDLE_CUT
        else:
            start, end, notice = notices.kept_at_the_start(characters), 0, notices.END_CUT
        if start + end + len(notice) >= item.characters and not (cut is Cut.ALL and item.images):
            return None
        whole = max(item.characters, 1)
        size = item.size * (start + end) / whole + len(notice) * self._rate
        self.history += size - item.size
        item.size = size
        self._trail.losses.append((item.source, self.call, start / whole, end / whole))
        return start + end + len(notice)

    def _note(self, role: str, text: str) -> Item:
        summary = text.count(_SUMMARY_CHARACTER)
        size = (len(text) - summary) * self._rate + summary / CHARACTERS_PER_TOKEN
        self.history += size
        return _Sized(role, len(text), size=size)

    def _forget(self, items: list[Any]) -> None:
        self.history -= _tokens(items)
        self._trail.losses += (
            (item.source, self.call, 0.0, 0.0) for item in items if item.source is not None
        )


def _tokens(items: list[Any]) -> float:
    return sum([item.size + item.hidden for item in items], 0.0)


class Engine:
    def __init__(self, recordings: Recordings) -> None:
        usable = recordings.threads.filter(pl.col("not_replayable").is_null())
        self._recordings = recordings
        self._segments = recordings.segments.join(
            usable, on=THREAD_KEY, how="semi", maintain_order="left"
        )
        self._extents = self._segments.select("agent", *Extent.__struct_fields__).rows()

    def replay(self, policies: Mapping[str | None, Policy]) -> dict[str, pl.DataFrame]:
        """The trail of each agent's policy, without the segments in which it can't act."""
        trail, simple = Trail(), defaultdict[Mask | CapOutputs, list[int]](list)
        for number, (agent, recorded_window, *sizes) in enumerate(self._extents):
            policy = policies[agent]
            window = policy.window(recorded_window)
            if (window or not policy.needs_window()) and policy.may_act(Extent(window, *sizes)):
                # A subclass may do anything.
                if type(policy) is Mask or type(policy) is CapOutputs:
                    simple[policy].append(number)
                else:
                    self._walk(policy, window, self._segments.row(number, named=True), trail)
        frames = trail.frames()
        for policy, numbers in simple.items():
            for name, rows in in_columns(policy, self._segments[numbers], self._recordings).items():
                frames[name] = pl.concat([frames[name], rows])
        return frames

    def _walk(self, policy: Policy, window: int | None, segment: Segment, trail: Trail) -> None:
        first = segment["first_item"]
        items = list(starmap(_Sized, self._items[first : first + segment["messages"]]))
        if policy.keep_task and (task := next((i for i in items if i.role == "user"), None)):
            task.pinned = True
        context, memory = _Replayed(window, segment, items, self._columns, trail), Memory()
        calls, end = self._columns[0], segment["first_call"] + segment["calls"]
        while (call := _next_to_act_on(policy, context, end)) < end:
            context.advance(call)
            before = context.compactions
            if steps := policy.before_call(context, memory):
                _summarise(steps, policy, context, trail)
            size = calls.base[call] + calls.fit[call] * context.history
            if overflows := policy.answers_overflow and size > (window or 0):
                policy.after_overflow(context, memory)
            compacted = context.compactions - before
            trail.calls.append((call, context.history, context.unchanged(), compacted, overflows))
            context.mark_sent()

    @cached_property
    def _items(self) -> list[tuple[Any, ...]]:
        return self._recordings.items.select(
            *("role", "characters", "images", "tool_calls", "item"),
            (pl.col("role") == "system").alias("pinned"),
            pl.lit(False).alias("cleared"),
            *("size", "hidden"),
        ).rows()

    @cached_property
    def _columns(self) -> tuple[_Calls, _Arrived]:
        is_result, characters = pl.col("role") == "tool", pl.col("characters")
        arrivals = self._recordings.items.group_by("call").agg(
            pl.col("images", "tool_calls").sum(),
            messages=pl.len(),
            text_tokens=(characters // CHARACTERS_PER_TOKEN).sum(),
            results=is_result.sum(),
            replies=(pl.col("role") == "assistant").sum(),
            longest_result=(characters * is_result).max(),
        )
        calls = self._recordings.calls.select(
            "call", "history", "base", "fit", now=pl.col("timestamp").dt.epoch("ms") / 1000
        )
        calls = joined(calls, arrivals, "call").with_columns(pl.exclude("now").fill_null(0))
        return (
            _Calls(*(calls[name].to_list() for name in _Calls._fields)),
            _Arrived(*([0, *calls[name].cum_sum().to_list()] for name in _Arrived._fields)),
        )


def _next_to_act_on(policy: Policy, context: _Replayed, end: int) -> int:
    """Sends the calls before it as they are. An extent only grows, so few need be asked about."""
    start = context.call + 1
    if not policy.acts_on_extent:
        return start

    def may_act(call: int) -> bool:
        return policy.may_act(context.extent_at(call))

    low = high = start
    while high < end and not may_act(high):
        low, high = high + 1, 2 * high - start + 1
    if high == start:
        return start
    call = bisect_left(range(end), True, low, min(high, end), key=may_act)
    context.send_untouched(call)
    return call


def _summarise(steps: Steps, policy: Policy, context: _Replayed, trail: Trail) -> None:
    with suppress(StopIteration):
        wanted = next(steps)
        while True:
            read, unchanged = _read_for(wanted, context)
            length = min(
                policy.expected_summary_tokens or wanted.max_tokens, wanted.max_tokens, int(read)
            )
            trail.summaries.append((context.call, wanted.model, read, unchanged, length))
            wanted = steps.send(_SUMMARY_CHARACTER * length * CHARACTERS_PER_TOKEN)


def _read_for(wanted: SummaryWanted, context: _Replayed) -> tuple[float, float | None]:
    """A transcript is a prompt of its own, and so has no cached part and no overhead."""
    limit = wanted.result_characters
    if limit is None:
        return context.history + _REQUEST_TOKENS, context.unchanged()
    items: Any = [item for item in context.items[: wanted.end] if not item.pinned]
    sizes = (
        item.size
        * (limit / item.characters if item.role == "tool" and item.characters > limit else 1)
        for item in items
    )
    return sum(sizes) + _REQUEST_TOKENS, None
