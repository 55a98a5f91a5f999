"""Following a transcript whose entries form a tree, each naming the entry that it goes on from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ctxrot_pipeline.traces.model import MAIN_THREAD, Message
from ctxrot_pipeline.traces.parsing.history import History


@dataclass(slots=True)
class _Entry:
    parent: "_Entry | None"
    id: str | None = None
    messages: list[Message] = field(default_factory=list)
    # After a compaction, `messages` are the whole context.
    compacts: bool = False


class Branches:
    """When the user moves to another branch, the context becomes that branch's."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._latest = _Entry(None)
        self._entries: dict[str | None, _Entry] = {None: self._latest}
        # A message that comes back does so as a copy, which is filed under the original's `id`.
        self._copies: dict[int, Message] = {}
        self._mark = 0

    @contextmanager
    def entry(self, own_id: str | None, parent_id: str | None) -> Iterator[None]:
        """The messages that are made within this belong to the entry."""
        parent = self._entries.get(parent_id, self._latest) if own_id else self._latest
        if parent is not self._latest:
            self._move_to(parent)
        self._latest, self._mark = _Entry(parent, own_id), self._history.mark()
        yield
        self._latest.messages += self._history.since(self._mark)
        if own_id:
            self._entries[own_id] = self._latest

    def messages_of(self, entry_id: str | None) -> list[Message]:
        entry = self._entries.get(entry_id)
        return [self._present(message) for message in entry.messages] if entry else []

    def compact(self, first_kept_id: str | None = None) -> None:
        """Call this within the compaction's entry, before its summary is added."""
        path = _path_to(self._latest, through_compactions=True)
        ids = [entry.id for entry in path]
        tail = path[ids.index(first_kept_id) :] if first_kept_id and first_kept_id in ids else []
        kept = [message for entry in tail if not entry.compacts for message in entry.messages]
        self._history.compact(MAIN_THREAD, list(map(self._present, kept)))
        self._latest.messages, self._latest.compacts = kept, True
        self._mark = self._history.mark()

    def _present(self, message: Message) -> Message:
        return self._copies.get(id(message), message)

    def _move_to(self, target: _Entry) -> None:
        held, wanted = _conversation(self._latest), _conversation(target)
        self._history.abandon([self._present(held[key]) for key in held.keys() - wanted.keys()])
        for key, message in wanted.items():
            if key not in held:
                self._copies[key] = self._history.bring_back(message)


def _conversation(entry: _Entry) -> dict[int, Message]:
    messages = (message for each in _path_to(entry) for message in each.messages)
    return {id(message): message for message in messages if message.role != "system"}


def _path_to(entry: _Entry, through_compactions: bool = False) -> list[_Entry]:
    path = [entry]
    while path[-1].parent and (through_compactions or not path[-1].compacts):
        path.append(path[-1].parent)
    return path[::-1]
