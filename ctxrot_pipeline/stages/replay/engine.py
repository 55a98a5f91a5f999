"""Walking one policy through recorded segments, call by call."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice, starmap
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.core.tables import THREAD_KEY, Columns, frame
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Memory, Policy, Steps
from ctxrot_pipeline.policies.context import Context, Cut, Item, SummaryWanted
from ctxrot_pipeline.policies.loop_guard import Exchange, GuardVerdict, LoopGuard
from ctxrot_pipeline.stages.replay.recordings import Recordings

SegmentRow = dict[str, Any]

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
    "stops": {"call": pl.Int64, "spared": pl.Boolean},
}
# Stands for a summary's text, of which a replay knows only the length.
_SUMMARY_CHARACTER = "\0"
# ReAct answers with the first. Before DSPy 3.5 it calls the second, and answers in one more call.
_SUBMIT, _FINISH = "submit", "finish"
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
    # A call that the loop guard would have prevented, and whether it was of no use.
    stops: list[tuple[int, bool]] = field(default_factory=list)

    def frames(self) -> dict[str, pl.DataFrame]:
        return {
            name: pl.DataFrame(list(zip(*rows, strict=True)), dict(columns), orient="col")
            if (rows := getattr(self, name))
            else frame([], columns)
            for name, columns in _TRAIL.items()
        }


@dataclass(slots=True)
class _Sized(Item):
    """An item with its tokens on the provider's scale.

    `size` is its text. `hidden` is reasoning and framing, which go only if the whole item does.
    """

    size: float = 0.0
    hidden: float = 0.0


class _Call(NamedTuple):
    """A recorded call. Its context was `base` plus `history` times `fit`."""

    number: int
    # How many messages arrived since the call before.
    arrivals: int
    history: float
    base: float
    fit: float
    now: float | None


class _Deed(NamedTuple):
    """What a recorded call did, as far as the loop guard cares."""

    hears_user: bool = False
    is_last: bool = False
    action: Exchange | None = None


class _Guarding:
    """The loop guard on a recording, in which the agent ignores every warning.

    Only further rounds of a loop are spared. What the agent did after it stays, and is a risk.
    """

    def __init__(self, policy: Policy, trail: Trail) -> None:
        self._guard, self._trail, self._has_stopped = LoopGuard(policy), trail, False

    def judge(self, call: int, deed: _Deed) -> tuple[bool, str | None]:
        """Whether the call is spared, and any warning that it reads."""
        guard, action = self._guard, deed.action
        if deed.hears_user:
            guard.start_afresh()
            self._has_stopped = False
        verdict, is_spared = guard.verdict(), False
        self._has_stopped |= verdict is GuardVerdict.STOP
        # A stopped agent is still asked for its answer, which is the last call.
        if self._has_stopped and action and not (deed.is_last and action.tool == _SUBMIT):
            goes_round = verdict is GuardVerdict.STOP and guard.goes_round(action)
            is_spared = goes_round or (action.tool == _FINISH and not deed.is_last)
            self._trail.stops.append((call, is_spared))
        if action:
            guard.add(action)
        return is_spared, guard.warning() if verdict is GuardVerdict.WARN else None


class _Replayed(Context):
    def __init__(self, policy: Policy, segment: SegmentRow, trail: Trail) -> None:
        super().__init__(policy.window(segment["window"]), policy.kept_requests())
        self.overhead_tokens, self.turn = segment["overhead"], segment["turn"]
        self.tool_names = segment["tool_names"] or []
        # The call that is about to be made, and the tokens of its history, edited and recorded.
        self.call, self.is_edited = 0, False
        self.history = self._recorded_history = 0.0
        self._rate, self._trail = segment["tokens_per_character"], trail
        # Where earlier requests ended, as long as nothing before that has changed since.
        self._breakpoints: list[int] | None = [] if segment["look_back"] else None
        self._look_back = segment["look_back"]

    def advance(self, call: _Call, arrived: Iterable[Item]) -> None:
        for item in arrived:
            self.append(item)
        self.history += call.history - self._recorded_history
        self._recorded_history = call.history
        self.call, self.now = call.number, call.now

    def pass_over(self, items: Iterable[Item]) -> None:
        """These are the reply and the results of a call that was spared."""
        self.history -= _tokens(list(items))
        self.is_edited = True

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
        item.size, self.is_edited = size, True
        self._trail.losses.append((item.source, self.call, start / whole, end / whole))
        return start + end + len(notice)

    def _note(self, role: str, text: str) -> Item:
        summary = text.count(_SUMMARY_CHARACTER)
        size = (len(text) - summary) * self._rate + summary / CHARACTERS_PER_TOKEN
        self.history += size
        self.is_edited = True
        return _Sized(role, len(text), size=size)

    def _forget(self, items: list[Any]) -> None:
        self.history -= _tokens(items)
        self._trail.losses += (
            (item.source, self.call, 0.0, 0.0) for item in items if item.source is not None
        )


def _tokens(items: list[Any]) -> float:
    return sum([item.size + item.hidden for item in items], 0.0)


class Engine:
    """Holds the recordings as Python values, so that every policy is walked over the same ones."""

    def __init__(self, recordings: Recordings, actions: pl.DataFrame | None) -> None:
        usable = recordings.threads.filter(pl.col("not_replayable").is_null())
        self._segments = recordings.segments.join(
            usable, on=THREAD_KEY, how="semi", maintain_order="left"
        ).to_dicts()
        self._items = recordings.items.select(
            *("role", "characters", "images", "tool_calls", "item"),
            pinned=pl.col("role") == "system",
            is_request="is_request",
            cleared=False,
            size="size",
            hidden="hidden",
        ).rows()
        calls = recordings.calls.select(
            *("call", "arrivals", "history", "base", "fit"),
            now=pl.col("timestamp").dt.epoch("ms") / 1000,
        )
        self._calls = list(starmap(_Call, calls.iter_rows()))
        self._deeds = {
            call: _Deed(hears_user, is_last, Exchange(*action) if acts else None)
            for call, hears_user, acts, is_last, *action in (
                () if actions is None else actions.iter_rows()
            )
        }

    def replay(self, policies: Mapping[str | None, Policy]) -> dict[str, pl.DataFrame]:
        """What each agent's policy does, from its first edit in each segment on."""
        trail = Trail()
        for segment in self._segments:
            policy = policies[segment["agent"]]
            if policy.window(segment["window"]) or not policy.needs_window():
                self._walk(policy, segment, trail)
        return trail.frames()

    def _walk(self, policy: Policy, segment: SegmentRow, trail: Trail) -> None:
        first_item, first_call = segment["first_item"], segment["first_call"]
        items = starmap(_Sized, self._items[first_item : first_item + segment["messages"]])
        context, memory = _Replayed(policy, segment, trail), Memory()
        is_guarded = policy.stop_loops and first_call in self._deeds
        guarding, is_spared, warning = _Guarding(policy, trail) if is_guarded else None, False, None
        for call in self._calls[first_call : first_call + segment["calls"]]:
            arrived = islice(items, call.arrivals)
            if is_spared:
                context.pass_over(arrived)
            context.advance(call, arrived)
            if guarding:
                is_spared, warning = guarding.judge(call.number, self._deeds[call.number])
                if is_spared:
                    continue
            before = context.compactions
            if steps := policy.before_call(context, memory):
                _summarise(steps, policy, context, trail)
            if warning:
                context.add_note("user", warning)
            size = call.base + call.fit * context.history
            if overflows := policy.answers_overflow and size > (context.window or 0):
                policy.after_overflow(context, memory)
            # Until the policy's first edit, a call is just as it was recorded.
            if context.is_edited or overflows:
                compacted = context.compactions - before
                trail.calls.append(
                    (call.number, context.history, context.unchanged(), compacted, overflows)
                )
            context.mark_sent()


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
    """The tokens that a summary call reads, and those cached. A transcript has none cached."""
    limit = wanted.result_characters
    if limit is None:
        return context.history + _REQUEST_TOKENS, context.unchanged()
    items: Any = [item for item in context.items[: wanted.end] if item.role != "system"]
    sizes = (
        item.size
        * (limit / item.characters if item.role == "tool" and item.characters > limit else 1)
        for item in items
    )
    return sum(sizes) + _REQUEST_TOKENS, None
