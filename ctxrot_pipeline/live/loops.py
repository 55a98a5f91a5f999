"""The loop guard on live messages, whose actions it reads as the `loop` finding does."""

import json
import re
from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from ctxrot_pipeline.config.phrases import Phrases
from ctxrot_pipeline.config.tool_map import Effect, ToolMap
from ctxrot_pipeline.live import texts
from ctxrot_pipeline.live.texts import MessageDict
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.cycles import ANSWERING_TOOLS
from ctxrot_pipeline.policies.loop_guard import Exchange, GuardVerdict, LoopGuard
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.stages.read.tool_calls.calls import Interpreter
from ctxrot_pipeline.stages.read.tool_calls.results import stable_text
from ctxrot_pipeline.traces.model import ToolCall

# DSPy's ReAct writes its calls in one of these forms, where the model has no tools of its own.
_TRAJECTORY_CALL = re.compile(
    r"tool_name_\d+(?: ## \]\]|>)\n(.*)\n(?s:.*?)tool_args_\d+(?: ## \]\]|>)\n"
)
_LISTED_CALLS = re.compile(r'"tool_calls"\s*:\s*(?=\[)')
_CODE_BLOCK = re.compile(r"```(\w*)[^\S\n]*\n(.*?)\n```", re.DOTALL)


class LoopError(ValueError):
    """The agent went on with a loop after its warning. At a `ValueError`, DSPy's ReAct answers."""

    def __str__(self) -> str:
        return (
            f"The agent was stopped, since it kept calling {' and '.join(self.args)} with the same "
            "arguments and results. To let it go on, add a user message. If it is "
            "meant to repeat a tool, name that in the policy's repeatable_tools."
        )


class LoopWatch:
    """Is given each message of one conversation, once."""

    def __init__(self, policy: Policy) -> None:
        self.guard = LoopGuard(policy)
        self.has_stopped = False
        # The latest reply and its results, until the guard has them.
        self._exchange: list[MessageDict] = []
        self._has_handed_back = self._has_answered = self._has_judged = False

    def add(self, message: MessageDict, role: str, is_request: bool) -> None:
        if role == "assistant":
            self._end_exchange()
            self._exchange, self._has_handed_back = [message], True
        elif role == "tool" and self._exchange:
            self._exchange.append(message)
            self._has_handed_back = False
        elif role == "user" and len(self._exchange) > 1 and texts.image_count(message):
            # Where a tool's message can hold no picture, the picture follows as the user's.
            self._exchange.append(message)
        elif is_request and self._may_start_afresh():
            self.guard.start_afresh()

    def verdict(self) -> GuardVerdict:
        self._end_exchange()
        verdict = self.guard.verdict()
        self.has_stopped, self._has_judged = verdict is GuardVerdict.STOP, True
        return verdict

    def _may_start_afresh(self) -> bool:
        """Whether the agent has answered or was stopped. Otherwise a user's message only nudges."""
        if self._has_handed_back:
            return True
        self._end_exchange()
        # In a history that is resumed, it was an earlier manager that stopped the agent.
        was_stopped = self.has_stopped if self._has_judged else self.guard.would_stop()
        return was_stopped or self._has_answered

    def _end_exchange(self) -> None:
        if len(self._exchange) > 1:
            reply, *results = self._exchange
            calls = texts.calls_of(reply) or _written_calls(texts.text_of(reply))
            self.guard.add(_action(calls, results))
            self._has_answered = any(call.name in ANSWERING_TOOLS for call in calls)
            self._exchange = []


def _action(calls: list[ToolCall], results: list[MessageDict]) -> Exchange:
    outputs = list(map(texts.text_of, results))
    # Several calls may be answered in one message.
    answered = zip(calls, outputs + outputs[-1:] * len(calls), strict=False)
    meant = [_interpreter().action(replace(c, output=text), None, True) for c, text in answered]
    effects = {each.effect for each in meant}
    is_status = Effect.WAIT in effects or any(each.failed for each in meant)
    compared = [_compared(result, is_status) for result in results]
    is_known = None not in compared and not any(each.stopped_by for each in meant)
    identity = hash((*sorted(each.spelling() or "" for each in meant), frozenset(compared)))
    waits, writes = Effect.WAIT in effects, Effect.WRITE in effects
    return Exchange(identity if is_known else None, calls[0].name, waits, writes)


def _compared(result: MessageDict, is_status: bool) -> Hashable | None:
    """None for a result that a policy has removed, or that only marks the place of an image."""
    text = texts.text_of(result)
    media = [part for part in texts.content_parts(result) if not texts.is_text(part)]
    if text == notices.CLEARED or any(len(part) == 1 for part in media):
        return None
    contents = [{**part, "cache_control": None} for part in media]
    return stable_text(text, is_status), json.dumps(contents, sort_keys=True, default=str)


def _written_calls(text: str) -> list[ToolCall]:
    """The calls in a reply's text. Where none is found, the whole text stands for one."""
    if step := _TRAJECTORY_CALL.search(text):
        return [ToolCall(step[1], arguments=_value_at(text, step.end()))]
    if listed := _LISTED_CALLS.search(text):
        entries = _value_at(text, listed.end())
        if isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries):
            return [ToolCall(str(each.get("name")), arguments=each.get("args")) for each in entries]
    return [
        ToolCall("bash" if "bash" in language else language or "code", arguments=code)
        for language, code in _CODE_BLOCK.findall(text)
    ] or [ToolCall("a tool", arguments=text)]


def _value_at(text: str, start: int) -> object:
    try:
        return json.JSONDecoder().raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return text[start:]


@cache
def _interpreter() -> Interpreter:
    return Interpreter(ToolMap(), Wording(Phrases()))
