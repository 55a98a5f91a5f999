"""One live conversation: the caller's messages, and what the policy has made of them."""

import logging
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ctxrot_pipeline.live import texts
from ctxrot_pipeline.live.texts import Message
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Memory, Policy
from ctxrot_pipeline.policies.context import Context, Cut, Item, SummaryWanted

Actions = Mapping[str, Callable[..., object]]

logger = logging.getLogger("ctxrot_pipeline.live")

_ROLES = {"developer": "system", "function": "tool"}


@dataclass(frozen=True)
class SummaryRequest:
    """Send `messages` to a model, and return its reply. `model` is the policy's, if any."""

    messages: list[Message]
    max_tokens: int
    model: str | None = None

    def as_text(self) -> str:
        """For a model that takes one prompt."""
        return "\n\n".join(
            f"{message['role']}: {texts.whole_text(message)}" for message in self.messages
        )


@dataclass(slots=True)
class _Held(Item):
    message: Any = None


class Conversation(Context):
    def __init__(self, policy: Policy, window: int | None, actions: Actions) -> None:
        super().__init__(window)
        self.memory: Memory = {}
        self._policy, self._actions = policy, actions
        self._given: list[Message] = []
        self._sent: list[Message] = []
        self._called: set[str] = set()
        self._has_task = not policy.keep_task

    def shared_with(self, messages: list[Message]) -> int:
        """How many of these it has already; 0 if they don't continue it."""
        for known in (self._given, self._sent):
            if known and self._begin_with(messages, known):
                return len(known)
        # Some agents end each prompt with a reminder, in whose place the reply then comes.
        known = self._given[:-1]
        is_replaced = (
            self.turn > 1
            and self._given[-1]["role"] not in ("assistant", "tool")
            and len(messages) > len(known)
            and messages[len(known)]["role"] == "assistant"
        )
        return len(known) if is_replaced and self._begin_with(messages, known) else 0

    def take(self, messages: list[Message], shared: int) -> bool:
        """Returns whether anything is new."""
        is_fed_back = (
            shared and shared == len(self._sent) and self._begin_with(messages, self._sent)
        )
        if is_fed_back and not self._begin_with(messages, self._given):
            self._given = list(self._sent)
        if shared < len(self._given):
            self._withdraw(self._given.pop())
        for known, message in zip(self._given, messages, strict=False):
            if known != message:
                self._refresh(known, deepcopy(message))
        for message in deepcopy(messages[shared:]):
            self._add(message)
        return shared < len(messages)

    def _begin_with(self, messages: list[Message], known: list[Message]) -> bool:
        # A system prompt may hold a clock, but alone it doesn't tell conversations apart.
        skipped = int(self.turn > 1 and len(known) > 2 and known[0]["role"] == "system")
        return (
            len(messages) >= len(known)
            and messages[0]["role"] == known[0]["role"]
            and all(
                texts.say_the_same(messages[n], known[n])
                for n in reversed(range(skipped, len(known)))
            )
        )

    def _refresh(self, known: Message, message: Message) -> None:
        """Take over its new cache marker or clock, keeping any cut that was made to its text."""
        held: Any = self.items
        item = next((each for each in held if each.source is known or each.message is known), None)
        was_cut = item is not None and item.message is not known
        known.clear()
        known.update(message)
        if item and was_cut:
            item.message = texts.with_text(known, texts.text_of(item.message), item.images > 0)
        elif item:
            self._count(item, -1)
            item.characters = len(texts.whole_text(known))
            self._count(item, 1)

    def describe_tools(self, names: list[str], tokens: int) -> None:
        self.tool_names, self.overhead_tokens = names or sorted(self._called), tokens

    def managed(self) -> list[Message]:
        self.mark_sent()
        held: Any = self.items
        self._sent = [item.message for item in held]
        return deepcopy(self._sent)

    def summary_request(self, wanted: SummaryWanted) -> SummaryRequest:
        items: Any = self.items[: wanted.end]
        limit = wanted.result_characters
        if limit is None:
            messages = [*deepcopy([item.message for item in items]), _user(notices.SUMMARY_REQUEST)]
        else:
            lines = (
                f"{item.role}: "
                + texts.whole_text(item.message)[: limit if item.role == "tool" else None]
                for item in items
                if not item.pinned
            )
            messages = [_user("\n\n".join([*lines, notices.SUMMARY_REQUEST]))]
        return SummaryRequest(messages, wanted.max_tokens, wanted.model)

    def announce(self, text: str, is_warning: bool = False) -> None:
        logger.log(logging.WARNING if is_warning else logging.INFO, "%s", text)

    def call_action(self, module: str, action: str, params: Mapping[str, Any]) -> None:
        try:
            self._actions[f"{module}.{action}"](**params)
        except Exception as error:
            self.announce(f"The hook's action {module}.{action} failed: {error!r}", True)

    def _add(self, message: Message) -> None:
        role: str = _ROLES.get(message["role"]) or message["role"]
        if role == "user" and self._policy.results_as_user and self._follows_a_reply():
            role = "tool"
        pinned = role == "system" or (role == "user" and not self._has_task)
        self._has_task |= role == "user"
        calls = texts.calls_of(message)
        self._called.update(call.name for call in calls)
        made = len(calls) or int(role == "assistant" and self._policy.results_as_user)
        size = len(texts.whole_text(message))
        self.append(
            _Held(role, size, texts.image_count(message), made, message, pinned, False, message)
        )
        self._given.append(message)

    def _follows_a_reply(self) -> bool:
        return bool(self._given) and self._given[-1]["role"] == "assistant"

    def _withdraw(self, message: Message) -> None:
        for index in reversed(range(len(self.items))):
            if self.items[index].source is message:
                self._count(self.items.pop(index), -1)
                self.new_from = len(self.items)
                return

    def _rewrite(self, item: Any, cut: Cut, characters: int) -> int | None:
        text = texts.cut_text(texts.text_of(item.message), cut, characters)
        if len(text) >= item.characters and not (cut is Cut.ALL and item.images):
            return None
        item.message = texts.with_text(item.message, text, cut is not Cut.ALL)
        return len(text)

    def _note(self, role: str, text: str) -> Item:
        return _Held(role, len(text), message={"role": role, "content": text})

    def _forget(self, items: list[Item]) -> None:
        self.announce(f"Compacted {len(items)} messages before turn {self.turn}.")


def _user(text: str) -> Message:
    return {"role": "user", "content": text}
