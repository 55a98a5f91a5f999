"""Building a session's steps and messages in the order in which they happened."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.traces.model import (
    MAIN_THREAD,
    SIDE_THREAD,
    SUMMARY_THREAD,
    Images,
    Message,
    Role,
    Session,
    Step,
    ToolCall,
    message_text,
)
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.standing import Label, labelled

PromptMessages = Sequence[tuple[Role, str, Images]]
SUMMARY_OPENING = "<compaction_summary>"


class History:
    """A message waits until its thread's next call reads it, and then stays in the context."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiting: dict[str, list[Message]] = defaultdict(list)
        self._in_context: dict[str, list[Message]] = defaultdict(list)
        # The threads that were just compacted, each with the messages that it keeps all the same.
        self._compacted: dict[str, set[int]] = {}
        self._rewound: set[str] = set()
        # Each thread's messages in the order of their making, and those that the next call lacks.
        self._made: dict[str, list[Message]] = defaultdict(list)
        self._leaving: dict[str, set[int]] = defaultdict(set)
        self._standing: dict[tuple[str, str], Message] = {}
        self._removed: set[int] = set()
        self._last_main_step: int | None = None

    def add_text(
        self, role: Role, text: str | None, thread: str = MAIN_THREAD, images: Images = ()
    ) -> Message:
        return self._add(Message(role, thread, text, images=images))

    def add_prompt(
        self,
        prompt: ChatMessage,
        source: Fields,
        thread: str = MAIN_THREAD,
        typed: bool | None = None,
    ) -> None:
        """Text in the user's role. Give `typed` where the producer says if a person wrote it."""
        message = self.add_text("user", prompt.text, thread, prompt.images)
        message.typed, message.line = typed, source.location.line

    def add_summary(self, text: str | None, thread: str = MAIN_THREAD) -> None:
        self.add_text("user", f"{SUMMARY_OPENING}\n{text or ''}", thread)

    def add_result(
        self,
        call: ToolCall,
        thread: str = MAIN_THREAD,
        images: Images = (),
        shown: str | None = None,
    ) -> Message:
        """Give `shown` where the model read something other than the call's own output."""
        return self._add(Message("tool", thread, shown, result_of=call, images=images))

    def set_standing(
        self, thread: str, name: str, label: Label, text: str | None
    ) -> Message | None:
        """Put this text in the place of the standing context's entry of that name, or remove it."""
        old, text = self._standing.pop((thread, name), None), text and labelled(label, text)
        if old and (old.text != text or id(old) in self._removed):
            self.remove([old])
            old = None
        if text:
            self._standing[thread, name] = old or self.add_text("system", text, thread)
        return self._standing.get((thread, name))

    def backdate(self, messages: list[Message], first: Message) -> None:
        """These have just been written down, but calls have read them ever since `first`."""
        if first.entered_step is None or first.left_step is not None:
            return
        late, thread = set(map(id, messages)), first.thread
        for queue in (self._waiting, self._made):
            queue[thread] = [message for message in queue[thread] if id(message) not in late]
        for message in messages:
            message.entered_step = first.entered_step
        self._in_context[thread] += messages
        place = next(n for n, message in enumerate(self._session.messages) if message is first)
        self._session.messages[place + 1 : place + 1] = messages

    def bring_back(self, message: Message) -> Message:
        """A message that had left the context enters it again, as a copy."""
        return self._add(replace(message, entered_step=None, left_step=None))

    def add_stray_result(
        self, text: str | None, source: Fields, thread: str = MAIN_THREAD, images: Images = ()
    ) -> None:
        message = "The result answers no tool call, so it counts in the context but for no tool."
        source.note(Code.DANGLING_CALL_ID, message, Severity.WARNING)
        self.add_text("tool", text, thread, images)

    def compact(self, thread: str, kept: Sequence[Message] = ()) -> None:
        """The thread's next call reads only its system messages, `kept`, and what comes later."""
        ids = self._compacted[thread] = set(map(id, kept))
        self._made[thread] = list(kept)
        waiting = self._waiting.pop(thread, [])
        self._session.messages += (message for message in waiting if not _survives(message, ids))
        self._waiting[thread] = [message for message in waiting if _survives(message, ids)]

    def keep_result(self, result: Message, shown: str) -> None:
        """The compaction just before keeps this much of a result, which may be all of it."""
        thread, is_held = result.thread, result.entered_step and result.left_step is None
        is_whole = shown == message_text(result)
        if is_whole and is_held and thread in self._compacted:
            self._compacted[thread].add(id(result))
            self._leaving[thread].discard(id(result))
            self._made[thread].append(result)
        else:
            images = result.images if is_whole else ()
            self._add(Message("tool", thread, shown, result_of=result.result_of, images=images))

    def was_just_compacted(self, thread: str) -> bool:
        return thread in self._compacted

    def mark(self, thread: str = MAIN_THREAD) -> int:
        """The present point in the thread, for `since` and `rewind`."""
        return len(self._made[thread])

    def since(self, mark: int, thread: str = MAIN_THREAD) -> list[Message]:
        return self._made[thread][mark:]

    def rewind(self, mark: int, thread: str = MAIN_THREAD) -> None:
        """The thread goes on from an earlier point, without what came after it."""
        self.abandon(self.since(mark, thread))
        del self._made[thread][mark:]

    def abandon(self, messages: list[Message]) -> None:
        """Like `remove`, but the drop in context that follows is no compaction."""
        self.remove(messages)
        self._rewound.update(message.thread for message in messages)

    def remove(self, messages: Iterable[Message]) -> None:
        """The next call of their thread no longer reads them."""
        for message in messages:
            self._leaving[message.thread].add(id(message))
            self._removed.add(id(message))

    def results(self, thread: str = MAIN_THREAD) -> list[Message]:
        """The tool results since the last compaction, the oldest first, removed or not."""
        return [message for message in self._made[thread] if message.role == "tool"]

    def results_by_call_id(self) -> dict[str | None, Message]:
        return {each.result_of.call_id: each for each in self.results() if each.result_of}

    def add_call(self, step: Step, prompt: PromptMessages | None = None) -> int:
        """Give `prompt` where the source shows what the call read. Returns the step's number."""
        self._session.steps.append(step)
        number = len(self._session.steps)
        if step.failed:
            return number
        if step.thread == MAIN_THREAD:
            self._last_main_step = number
        if (kept := self._compacted.pop(step.thread, None)) is not None:
            step.after_compaction = True
            earlier = self._in_context[step.thread]
            self._in_context[step.thread] = [m for m in earlier if _survives(m, kept)]
            for message in (m for m in earlier if not _survives(m, kept)):
                message.left_step = number
        arrivals = self._waiting.pop(step.thread, [])
        step.after_rewind |= step.thread in self._rewound
        self._rewound.discard(step.thread)
        if leaving := self._leaving.pop(step.thread, None):
            earlier = self._in_context[step.thread]
            for message in (m for m in earlier if id(m) in leaving):
                message.left_step = number
            self._in_context[step.thread] = [m for m in earlier if id(m) not in leaving]
            self._session.messages += (m for m in arrivals if id(m) in leaving)
            arrivals = [m for m in arrivals if id(m) not in leaving]
        if prompt is not None:
            arrivals = self._adopt_prompt(prompt, step.thread, number, arrivals)
        for message in arrivals:
            message.entered_step = number
        self._in_context[step.thread] += arrivals
        self._session.messages += arrivals
        self._add(Message("assistant", step.thread, reply=step))
        return number

    def add_side_call(self, step: Step, writes_summary: bool = False) -> None:
        """A call that is billed, but of which the trace has neither the prompt nor the reply."""
        self._session.steps.append(step)
        name = SUMMARY_THREAD if writes_summary else SIDE_THREAD
        step.thread = f"{name} {len(self._session.steps)}"
        step.parent_step, step.scored = self._last_main_step, False

    def forget_reply(self, thread: str = MAIN_THREAD) -> None:
        """The reply of the call just added was kept out of the context."""
        self._waiting[thread].pop()

    def finish(self) -> Session:
        session = self._session
        for unread in self._waiting.values():
            session.messages += unread
        times = [step.timestamp for step in session.steps if step.timestamp]
        session.started_at = session.started_at or min(times, default=None)
        session.ended_at = session.ended_at or max(times, default=None)
        return session

    def _add(self, message: Message) -> Message:
        self._waiting[message.thread].append(message)
        self._made[message.thread].append(message)
        return message

    def _adopt_prompt(
        self, prompt: PromptMessages, thread: str, number: int, expected: list[Message]
    ) -> list[Message]:
        """Keep what the prompt still holds, retire the rest, and return what is new in it."""
        earlier: dict[tuple[Role, str | None, Images], deque[Message]] = defaultdict(deque)
        for message in self._in_context[thread]:
            earlier[message.role, message.text, message.images].append(message)
        results = [message.result_of for message in expected if message.result_of]
        kept, arrivals = [], []
        for role, text, images in prompt:
            if same := earlier.get((role, text, images)):
                kept.append(same.popleft())
            else:
                call = _take_result(results, text) if role == "tool" else None
                arrivals.append(Message(role, thread, text, result_of=call, images=images))
        for gone in earlier.values():
            for message in gone:
                message.left_step = number
        self._in_context[thread] = kept
        return arrivals


def _survives(message: Message, kept: set[int]) -> bool:
    return message.role == "system" or id(message) in kept


def _take_result(results: list[ToolCall], text: str) -> ToolCall | None:
    """The call that returned this text or, where the prompt dresses results up, the next one."""
    position = next((index for index, call in enumerate(results) if call.output == text), 0)
    return results.pop(position) if results else None
