"""Sorting a program's calls into conversations, each of which becomes a thread.

A trace says only on which branch of the program a call ran. One branch may hold a planner, an agent
and a writer in a row, or, if the tracer can't tell them apart, several agents side by side.
"""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import timedelta

from ctxrot_pipeline.policies.notices import COMPACTED
from ctxrot_pipeline.traces.dspy_fields import is_react, is_step, without_closing
from ctxrot_pipeline.traces.model import CONVERSATION, MAIN_THREAD, Session, Step, reply_text
from ctxrot_pipeline.traces.parsing.history import PromptMessages

# A call is compared with this many of its branch's latest conversations, which bounds the time.
_COMPARED = 64
_SUMMARY = re.compile(rf"{re.escape(COMPACTED)}|summary", re.IGNORECASE)
_SUMMARY_IS_NAMED_WITHIN = 120
# A line that only opens or closes a field.
_MARKUP = re.compile(r"\s*(?:\[\[ ## \w+ ## \]\]|</?\w+>)\s*")


@dataclass(slots=True)
class _Call:
    """What shows whether one call builds on another."""

    step: Step
    prompt: PromptMessages | None
    # The trace of one request, where a session has several.
    trace: str | None
    # The predictor or, if the trace names none, the system prompt.
    speaker: str | None
    # The hashes of the prompt's messages and of the reply.
    held: set[int]
    # Those of the prompt that are the agent's own earlier replies and tool results.
    work: set[int]
    # The model's own tool calls are answered in the history. Others may be answered anywhere.
    expects_history: bool


@dataclass(slots=True, eq=False)
class _Conversation:
    thread: str
    branch: str
    last: _Call
    steps: list[Step] = field(default_factory=list)


class Conversations:
    """Call `place` for each step before the history gets it, and `name` after the last."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._latest: dict[str, deque[_Conversation]] = defaultdict(lambda: deque(maxlen=_COMPARED))
        self._by_thread: dict[str, _Conversation] = {}
        self._counts: Counter[str] = Counter()

    def place(
        self,
        step: Step,
        prompt: PromptMessages | None,
        trace: str | None = None,
        thread: str | None = None,
    ) -> None:
        """Moves the step from its branch to a conversation: to `thread`, if the trace says so."""
        branch, call = step.thread, self._call(step, prompt, trace)
        latest = self._latest[branch]
        found = self._by_thread.get(thread or "") or self._continued(call, latest)
        if found is None:
            self._counts[branch] += 1
            name = f"{branch}/{self._counts[branch]}" if latest else branch
            found = self._by_thread[name] = _Conversation(name, branch, call)
        if found in latest:
            latest.remove(found)
        latest.append(found)
        if not step.failed:
            found.last = call
        found.steps.append(step)
        step.thread = found.thread

    def name(self, branches: dict[str, str | None]) -> None:
        """Names the conversations on these branches, each with its agent's name if it has one.

        The one that read most is the main thread, which a session's charts show.
        """
        own = [each for each in self._by_thread.values() if each.branch in branches]
        if not own:
            return
        main = max(own, key=self._claim_to_be_main)
        names = {}
        for number, each in enumerate(own, start=1):
            agent = branches[each.branch]
            name = f"{CONVERSATION}{number} ({agent})" if agent else f"{CONVERSATION}{number}"
            names[each.thread] = MAIN_THREAD if each is main else name
        for step in self._session.steps:
            step.thread = names.get(step.thread, step.thread)
        for message in self._session.messages:
            message.thread = names.get(message.thread, message.thread)

    def _claim_to_be_main(self, conversation: _Conversation) -> tuple[bool, bool, int]:
        steps, parent = conversation.steps, conversation.steps[0].parent_step
        caller = self._session.steps[parent - 1] if parent else None
        # An agent that goes on after this conversation has used it as a tool.
        is_a_tool = bool(
            caller and caller.tool_calls and self._by_thread[caller.thread].steps[-1] is not caller
        )
        read = sum(step.usage.context_tokens or 1 for step in steps)
        return not is_a_tool, len(steps) > 1, read

    def _call(self, step: Step, prompt: PromptMessages | None, trace: str | None) -> _Call:
        parts = [(role, text) for role, text, _ in prompt or ()]
        # DSPy's demos are replies too, but no work of this run.
        work = {
            hash((role, text))
            for role, text in parts
            if role == "tool" or (role == "assistant" and (not self._session.dspy or is_step(text)))
        }
        reply = {hash(("assistant", reply_text(step)))}
        held = {hash(part) for part in parts if part[0] != "system"}
        speaker = step.predictor or next((text for role, text in parts if role == "system"), None)
        asked = any(not each.in_text for each in step.tool_calls)
        return _Call(step, prompt, trace, speaker, held | reply, work, asked)

    def _continued(self, call: _Call, latest: deque[_Conversation]) -> _Conversation | None:
        if not latest:
            return None
        if call.step.after_compaction or (not call.prompt and call.speaker is None):
            return latest[-1]
        newest_first = list(reversed(latest))
        if holders := [each for each in newest_first if _holds_history_of(call, each.last)]:
            # Two runs of an agent on one task may be alike to the letter.
            going_on = [each for each in holders if not self._has_ended(each.last)]
            return max(going_on or holders, key=lambda each: _share_kept(call, each.last))
        own = (each for each in newest_first if _is_same_speaker(call, each.last))
        found = next(own, None)
        return found if found and _builds_on(call, found.last) else None

    def _has_ended(self, last: _Call) -> bool:
        """Whether DSPy's ReAct is done: its last call submits the answer or extracts it."""
        if not (self._session.dspy and last.prompt and last.work):
            return False
        return _calls(last.step, "submit") or not is_react(last.prompt[0][1])


def _calls(step: Step, *tools: str) -> bool:
    return any(each.name in tools for each in step.tool_calls)


def _holds_history_of(call: _Call, last: _Call) -> bool:
    """Another speaker may take the history over, as in a handoff or ReAct's closing call."""
    if not call.work:
        return False
    if call.work & last.held:
        return True
    return _share_kept(call, last) >= 0.5 and _is_same_speaker(call, last)


def _share_kept(call: _Call, last: _Call) -> float:
    return len(call.held & last.held) / len(last.held)


def _is_same_speaker(call: _Call, last: _Call) -> bool:
    return call.speaker == last.speaker or _closes(call, last)


def _closes(call: _Call, last: _Call) -> bool:
    """Before DSPy 3.5, ReAct ends with a call of a second predictor."""
    agent, found, rest = (last.step.predictor or "").rpartition("react")
    return bool(found and not rest) and call.step.predictor == f"{agent}extract.predict"


def _builds_on(call: _Call, last: _Call) -> bool:
    """For a call of the same speaker, whose prompt holds none of the last one's history."""
    if _closes(call, last) or call.work or call.trace != last.trace or last.step.failed:
        return True
    if not call.prompt or not last.prompt:
        return not _calls(last.step, "finish", "submit")
    if _overlap(last.step, call.step):
        return False
    requests = [without_closing(text) for role, text, _ in call.prompt if role == "user"]
    if last.work and any(_SUMMARY.search(t, 0, _SUMMARY_IS_NAMED_WITHIN) for t in requests):
        return True
    if last.expects_history:
        return False
    if is_react(call.prompt[0][1]):
        # Only a reply that could not be parsed makes ReAct send its first prompt again.
        return not last.work and not last.step.tool_calls
    if last.step.tool_calls:
        return True
    asked = next((text for role, text, _ in reversed(last.prompt) if role == "user"), "")
    quotes = (_longest_line(without_closing(asked)), _longest_line(last.step.text or ""))
    return any(quote in text for quote in quotes if quote for text in requests)


def _overlap(earlier: Step, later: Step) -> bool:
    """Whether they overlap by more than the clocks' rounding could explain."""
    if not (earlier.timestamp and later.timestamp and earlier.duration_ms):
        return False
    return later.timestamp < earlier.timestamp + timedelta(milliseconds=earlier.duration_ms - 2)


def _longest_line(text: str) -> str:
    lines = (line.strip() for line in text.splitlines() if not _MARKUP.fullmatch(line))
    return max(lines, key=len, default="")
