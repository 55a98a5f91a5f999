"""A conversation as a policy sees it, and the few edits that a policy can make."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.policies import notices


class Cut(Enum):
    # Nothing is left but a notice.
    ALL = auto()
    MIDDLE = auto()
    # The end goes, and a JSON array keeps whole items.
    END = auto()


@dataclass(slots=True)
class Item:
    role: str
    characters: int
    images: int = 0
    tool_calls: int = 0
    # How the replay or the live manager finds the message. None if a policy added it.
    source: Any = None
    # No edit drops or cuts a pinned item.
    pinned: bool = False
    # It holds the user's words. `Context.append` pins it.
    is_request: bool = False
    cleared: bool = False


@dataclass(frozen=True)
class SummaryWanted:
    """Asks for a summary of the items before `end`.

    With `result_characters`, the summariser gets a transcript whose results are cut to that length.
    """

    end: int
    max_tokens: int
    result_characters: int | None = None
    model: str | None = None


class Context(ABC):
    def __init__(self, window: int | None, kept_requests: int | None) -> None:
        self.window = window
        # How many of the latest requests stay pinned. None keeps them all.
        self._kept_requests = kept_requests
        # The pinned requests. Messages with no reply between them are one request.
        self._requests: deque[list[Item]] = deque()
        self._turn_of_last_request = 0
        self.items: list[Item] = []
        # What the model reads beside the messages, such as tool schemas.
        self.overhead_tokens = 0
        self.tool_names: list[str] = []
        # In seconds, where the time is known.
        self.now: float | None = None
        # The number of the call that is about to be made, and the tool calls before it.
        self.turn = 1
        self.calls_made = 0
        self.compactions = 0
        # Sums over `items`.
        self.text_tokens = self.images = self.tool_calls = self.whole_results = 0
        # The first item that the policy hasn't seen, and the first that the last call didn't send.
        self.new_from = self.changed_from = 0

    def append(self, item: Item) -> None:
        self.items.append(item)
        self._count(item, 1)
        if item.role == "assistant" and item.source is not None:
            self.turn += 1
            self.calls_made += item.tool_calls
        if item.is_request:
            self._pin_request(item)

    def tokens(self) -> int:
        return self.overhead_tokens + self.text_tokens

    def kept_tokens(self) -> int:
        """The tokens that no edit can remove."""
        pinned = (item.characters // CHARACTERS_PER_TOKEN for item in self.items if item.pinned)
        return self.overhead_tokens + sum(pinned)

    def mark_sent(self) -> None:
        self.new_from = self.changed_from = len(self.items)

    def shorten(self, index: int, cut: Cut, characters: int = 0) -> None:
        """Cuts an item to about that many characters, unless it is pinned or no longer."""
        item = self.items[index]
        self._count(item, -1)
        if not item.pinned and (left := self._rewrite(item, cut, characters)) is not None:
            item.characters, item.images = left, 0 if cut is Cut.ALL else item.images
            self.changed_from = min(self.changed_from, index)
        item.cleared |= cut is Cut.ALL
        self._count(item, 1)

    def add_note(self, role: str, text: str) -> None:
        self.append(self._note(role, text))

    def can_compact(self, end: int) -> bool:
        """Whether anything but pinned messages and earlier notices lies before `end`."""
        return any(not item.pinned and item.source is not None for item in self.items[:end])

    def compact(self, end: int, notice: str) -> None:
        """One notice takes the place of everything before `end` that isn't pinned."""
        end = min(end, len(self.items))
        if sum(item.is_request and item.pinned for item in self.items[:end]) > 1:
            notice += notices.REQUESTS_KEPT
        # The notice belongs before a request that came after all that goes.
        while self.items[end - 1].pinned and self.items[end - 1].role == "user" and end > 1:
            end -= 1
        earlier = self.items[:end]
        dropped = [item for item in earlier if not item.pinned]
        first = next(index for index, item in enumerate(earlier) if not item.pinned)
        for item in dropped:
            self._count(item, -1)
        self._forget(dropped)
        note = self._note("user", notice)
        self._count(note, 1)
        kept = [item for item in earlier if item.pinned]
        # Providers want the user to speak first, so the notice precedes a reply that would open.
        opening = next((item for item in kept if item.role != "system"), note)
        place = kept.index(opening) if opening.role == "assistant" else len(kept)
        self.items[:end] = [*kept[:place], note, *kept[place:]]
        self.changed_from = min(self.changed_from, first, place)
        self.new_from = len(self.items)
        self.compactions += 1

    def split_point(self, keep: int) -> int:
        """Where the last `keep` messages start, or earlier to keep a call with its results."""
        index = max(len(self.items) - keep, 0)
        start = index
        while 0 < start < len(self.items) and self.items[start].role != "assistant":
            start -= 1
        # A note may lie between a call and its result, so look ahead to the next reply.
        for item in self.items[index:]:
            if item.role == "assistant":
                break
            if item.role == "tool":
                return start
        return index

    def announce(self, text: str, is_warning: bool = False) -> None:  # noqa: B027
        """Tell the program's log. A replay has none."""

    def call_action(self, module: str, action: str, params: Mapping[str, Any]) -> None:  # noqa: B027
        """Call a function that the user registered. A replay has none."""

    def _pin_request(self, item: Item) -> None:
        if self._turn_of_last_request != self.turn or not self._requests:
            self._requests.append([])
        self._turn_of_last_request, item.pinned = self.turn, True
        self._requests[-1].append(item)
        if self._kept_requests is not None and len(self._requests) > self._kept_requests:
            for old in self._requests.popleft():
                old.pinned = False

    def _count(self, item: Item, sign: int) -> None:
        self.text_tokens += sign * (item.characters // CHARACTERS_PER_TOKEN)
        self.images += sign * item.images
        self.tool_calls += sign * item.tool_calls
        if item.role == "tool" and not item.cleared:
            self.whole_results += sign

    @abstractmethod
    def _rewrite(self, item: Item, cut: Cut, characters: int) -> int | None:
        """Returns the new length, or None if the message was left as it is."""

    @abstractmethod
    def _note(self, role: str, text: str) -> Item: ...

    @abstractmethod
    def _forget(self, items: list[Item]) -> None: ...
