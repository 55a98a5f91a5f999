"""One live conversation: the caller's messages, and what the policy has made of them."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.live import forms, reasoning, summaries, texts
from ctxrot_pipeline.live.loops import LoopError, LoopWatch
from ctxrot_pipeline.live.marks import MARK, PINNED, REMINDER, RESULT
from ctxrot_pipeline.live.summaries import SummaryRequest
from ctxrot_pipeline.live.texts import MessageDict
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Memory, Policy
from ctxrot_pipeline.policies.context import Context, Cut, Item, SummaryWanted
from ctxrot_pipeline.policies.loop_guard import GuardVerdict

Actions = Mapping[str, Callable[..., object]]

logger = logging.getLogger("ctxrot_pipeline.live")

_ROLES = {"developer": "system", "function": "tool"}
# A message in any other role is taken for the user's.
_AGENTS_ROLES = ("system", "assistant", "tool")
_OWN_NOTICES = (
    *(notices.DROPPED, notices.SUMMARY_FAILED, notices.SUMMARY_OPENING),
    notices.LOOPING.partition("{")[0],
)


@dataclass(slots=True)
class _Held(Item):
    message: Any = None
    # What made the message valid again after an edit elsewhere.
    repair: Callable[[MessageDict], MessageDict] | None = None


class Conversation(Context):
    items: list[_Held]  # type: ignore[assignment]

    def __init__(
        self, policy: Policy, window: int | None, actions: Actions, binds_thinking: bool
    ) -> None:
        super().__init__(window, policy.kept_requests())
        self.memory: Memory = {}
        self.is_anthropic = False
        self._policy, self._actions, self._binds_thinking = policy, actions, binds_thinking
        # The caller's history, and the messages that were last returned to the caller.
        self._given: list[MessageDict] = []
        self._sent: list[MessageDict] = []
        # What was last sent and what has come since, as the model has signed it.
        self._unedited: list[MessageDict] = []
        self._called: set[str] = set()
        # The latest reply and its results.
        self._exchange: list[_Held] = []
        self._reminder: _Held | None = None
        self._loops = LoopWatch(policy) if policy.stop_loops else None
        # By the fields of `Savings`, what has been done since the manager last collected it.
        self.tally: Counter[str] = Counter()
        self._removed_characters = 0

    def shared_with(self, messages: list[MessageDict]) -> int:
        """How many of the messages it has already, or 0 if they don't continue it."""
        # The longer is tried first: what was sent may be all that was given, and then a note.
        for known in sorted((self._given, self._sent), key=len, reverse=True):
            if known and self._begin_with(messages, known):
                return len(known)
        # Some agents end each prompt with a reminder, in whose place the reply then comes.
        known = self._given[:-1]
        is_replaced = (
            self.turn > 1
            and self._given[-1]["role"] not in ("assistant", "tool")
            and len(messages) > len(known)
            and (
                messages[len(known)]["role"] == "assistant"
                or (self._given[-1].get(MARK) == REMINDER and known[-1]["role"] == "tool")
            )
        )
        return len(known) if is_replaced and self._begin_with(messages, known) else 0

    def take(self, messages: list[MessageDict], shared: int) -> None:
        """Adds the messages after the first `shared`."""
        is_fed_back = (
            shared and shared == len(self._sent) and self._begin_with(messages, self._sent)
        )
        if is_fed_back and (
            shared > len(self._given) or not self._begin_with(messages, self._given)
        ):
            self._given = list(self._sent)
        if shared < len(self._given):
            self._withdraw(self._given.pop())
        for known, message in zip(self._given, messages, strict=False):
            if known != message:
                self._refresh(known, deepcopy(message))
        for message in deepcopy(messages[shared:]):
            self._add(message)

    def _begin_with(self, messages: list[MessageDict], known: list[MessageDict]) -> bool:
        # A system prompt may hold a clock, but alone it doesn't tell conversations apart.
        skipped = int(self.turn > 1 and len(known) > 2 and known[0]["role"] == "system")
        return (
            len(messages) >= len(known)
            and messages[0]["role"] == known[0]["role"]
            and all(
                texts.say_the_same(messages[n], known[n])
                # A mark that is added later may bring back what has been dropped.
                and messages[n].get(MARK) in (None, known[n].get(MARK))
                for n in reversed(range(skipped, len(known)))
            )
        )

    def _refresh(self, known: MessageDict, message: MessageDict) -> None:
        """Takes over a moved cache marker or a new system prompt, and keeps any cut to the text."""
        item = next((i for i in self.items if i.source is known or i.message is known), None)
        was_edited = item is not None and item.message is not known
        known.clear()
        known.update(message)
        if item and was_edited:
            text, whole = texts.text_of(item.message), item.repair(known) if item.repair else known
            is_cut = text != texts.text_of(whole)
            item.message = texts.with_text(whole, text, item.images > 0) if is_cut else whole
        elif item:
            self._replace(item, known)

    def describe_tools(self, tools: list[MessageDict]) -> None:
        described = (tool.get("function") or tool for tool in tools)
        names = [str(tool.get("name") or tool.get("type")) for tool in described]
        self.tool_names = names or sorted(self._called)
        characters = len(json.dumps(tools, default=str)) if tools else 0
        self.overhead_tokens = characters // CHARACTERS_PER_TOKEN

    def managed(self) -> list[MessageDict]:
        if self.is_anthropic:
            for item in self.items:
                if item.source is None and item.message["role"] == "system":
                    # Many of Anthropic's models take no system message among the others.
                    item.message = {**item.message, "role": "user"}
        if self._binds_thinking:
            stale = reasoning.first_edited(self._messages(), self._unedited)
            self._repair(self.items[stale:], reasoning.without_thinking)
        self.mark_sent()
        saved = self._removed_characters // CHARACTERS_PER_TOKEN
        self.tally.update(calls=1, sent_tokens=self.tokens(), saved_tokens=saved)
        self._sent, self._unedited = self._messages(), self._messages()
        return forms.folded(deepcopy(self._sent))

    def check_for_a_loop(self) -> str | None:
        """The warning to add, if any. Raises `LoopError` if the agent has ignored one."""
        if self._loops is None:
            return None
        had_stopped, guard = self._loops.has_stopped, self._loops.guard
        verdict = self._loops.verdict()
        if verdict is GuardVerdict.STOP:
            self.tally["loop_stops"] += not had_stopped
            raise LoopError(*guard.tools())
        if verdict is GuardVerdict.GO_ON:
            return None
        self.tally["loop_warnings"] += 1
        self.announce(f"Warned the model of a loop before turn {self.turn}.", is_warning=True)
        return guard.warning()

    def drop_thinking(self) -> None:
        self._repair(self.items, reasoning.without_thinking)

    def split_point(self, keep: int) -> int:
        end = super().split_point(keep)
        reply = next((item for item in self.items[end:] if item.role == "assistant"), None)
        if end and reply and forms.answers_an_earlier_reply(reply.message):
            return self.split_point(len(self.items) - end + 1)
        return end

    def compact(self, end: int, notice: str) -> None:
        had_reasoning = any(reasoning.has_reasoning(item.message) for item in self.items[:end])
        super().compact(end, notice)
        if had_reasoning:
            self._repair(self._orphans(), reasoning.without_item_ids)

    def summary_request(self, wanted: SummaryWanted) -> SummaryRequest:
        items = self.items[: wanted.end]
        if wanted.result_characters is not None:
            # The user's messages stay, but the rest can't be summarised without them.
            spoken = ((item.role, item.message) for item in items if item.role != "system")
            return summaries.of_transcript(spoken, wanted)
        messages = [item.message for item in items]
        if self._binds_thinking:
            # The summary's request has another system prompt and other tools.
            messages = list(map(reasoning.without_thinking, messages))
        return summaries.of_history(messages, wanted)

    def announce(self, text: str, is_warning: bool = False) -> None:
        logger.log(logging.WARNING if is_warning else logging.INFO, "%s", text)

    def call_action(self, module: str, action: str, params: Mapping[str, Any]) -> None:
        try:
            self._actions[f"{module}.{action}"](**params)
        except Exception as error:
            self.announce(f"The hook's action {module}.{action} failed: {error!r}", True)

    def _add(self, message: MessageDict) -> None:
        role: str = _ROLES.get(message["role"]) or message["role"]
        mark, calls = message.get(MARK), texts.calls_of(message)
        self._called.update(call.name for call in calls)
        if role == "user" and self._is_result(message):
            role = "tool"
            self._count_written_call()
        # A reminder tells the model how to answer, so it stays only while it ends the prompt.
        if self._reminder:
            self._reminder.pinned = False
        item = _Held(
            role,
            texts.size_of(message),
            texts.image_count(message),
            len(calls),
            source=message,
            pinned=role == "system" or mark in (PINNED, REMINDER),
            is_request=role not in _AGENTS_ROLES and not mark and not _is_own_notice(message),
            message=message,
        )
        self._reminder = item if mark == REMINDER else None
        self.append(item)
        self._join_exchange(item)
        if self._loops:
            self._loops.add(message, role, item.is_request)
        self._given.append(message)
        self._unedited.append(message)

    def _is_result(self, message: MessageDict) -> bool:
        """A user message is a result only if the caller marked it, or gave a pattern for it."""
        if mark := message.get(MARK):
            return bool(mark == RESULT)
        pattern = self._policy.results_as_user
        return isinstance(pattern, str) and bool(re.match(pattern, texts.text_of(message)))

    def _count_written_call(self) -> None:
        """A reply that a user message answers with a result has its tool call in its text."""
        if self._exchange and self._exchange[0] is self.items[-1] and not self.items[-1].tool_calls:
            self.items[-1].tool_calls = 1
            self.tool_calls += 1
            self.calls_made += 1

    def _join_exchange(self, item: _Held) -> None:
        """A call is invalid without its results, so pinning one of them pins them all."""
        if item.role == "assistant" and not forms.answers_an_earlier_reply(item.message):
            self._exchange = []
        if item.role in ("assistant", "tool"):
            self._exchange.append(item)
            if item.pinned or self._exchange[0].pinned:
                for each in self._exchange:
                    each.pinned = True

    def _orphans(self) -> list[_Held]:
        """The items that may belong to a reasoning item that a compaction has just dropped."""

        def lacks_reasoning(item: _Held) -> bool:
            return not reasoning.has_reasoning(item.message)

        recent = takewhile(lacks_reasoning, (item for item in self.items if not item.pinned))
        return [*(item for item in self.items if item.pinned and lacks_reasoning(item)), *recent]

    def _messages(self) -> list[MessageDict]:
        return [item.message for item in self.items]

    def _repair(self, items: Iterable[_Held], repair: Callable[[MessageDict], MessageDict]) -> None:
        for item in items:
            if (message := repair(item.message)) is not item.message:
                item.repair = repair
                self._replace(item, message)

    def _replace(self, item: _Held, message: MessageDict) -> None:
        self._count(item, -1)
        item.message, item.characters = message, texts.size_of(message)
        self._count(item, 1)

    def _withdraw(self, message: MessageDict) -> None:
        for index in reversed(range(len(self.items))):
            if self.items[index].source is message:
                self._count(self.items.pop(index), -1)
                self.new_from = min(self.new_from, len(self.items))
                return

    def _rewrite(self, item: Any, cut: Cut, characters: int) -> int | None:
        if texts.ITEMS in item.message:
            return None
        text = texts.cut_text(texts.text_of(item.message), cut, characters)
        message = texts.with_text(item.message, text, cut is not Cut.ALL)
        size = texts.size_of(message)
        if size >= item.characters and not (cut is Cut.ALL and item.images):
            return None
        item.message = message
        self._removed_characters += item.characters - size
        self.tally["cut_messages"] += 1
        return size

    def _note(self, role: str, text: str) -> Item:
        self._removed_characters -= len(text)
        return _Held(role, len(text), message={"role": role, "content": text})

    def _forget(self, items: list[Item]) -> None:
        self._removed_characters += sum(item.characters for item in items)
        self.tally.update(compactions=1, dropped_messages=len(items))
        self.announce(f"Compacted {len(items)} messages before turn {self.turn}.")


def _is_own_notice(message: MessageDict) -> bool:
    """A history that a manager has edited holds that manager's notices in the user's role."""
    return texts.text_of(message).startswith(_OWN_NOTICES)
