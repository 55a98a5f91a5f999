"""Following a chat, message by message, into a session."""

from collections import deque
from pathlib import PurePath
from typing import Any

import msgspec
import xxhash

from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import Session, Step, ToolCall, session_key
from ctxrot_pipeline.traces.parsing.chat_content import (
    CALL_ITEMS,
    ChatMessage,
    ToolResult,
    parse_content,
    parse_message,
)
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.providers import add_modifiers, provider_usage, recorded_cost
from ctxrot_pipeline.traces.parsing.server_edits import apply_server_edits
from ctxrot_pipeline.traces.parsing.split_replies import merge_into

_PACKAGING_SUFFIXES = (".gz", ".zst", ".bz2", ".xz", ".json", ".jsonl", ".ndjson", ".traj")


def chat_session(format_name: str, session_id: str, location: Location, content: Any) -> Session:
    """A session that is a duplicate only of one with the same id and the same content."""
    digest = xxhash.xxh3_128_hexdigest(msgspec.json.encode(content, order="sorted"))
    key = session_key(format_name, session_id, digest)
    return Session(session_id, format_name, location, key, (ORIGINAL_RANK, 0), keeps_images=True)


def id_from_place(location: Location) -> str:
    """The file's name, with the record's position for all but the first."""
    path = PurePath(location.file)
    while path.suffix.lower() in _PACKAGING_SUFFIXES:
        path = path.with_suffix("")
    element = location.pointer.lstrip("/")
    position = int(element) + 1 if element else location.line or 1
    return path.name if position == 1 else f"{path.name}:{position}"


def is_response(value: Any) -> bool:
    inner = value.get("response") if isinstance(value, dict) else None
    return any(isinstance(v, dict) and v.get("object") == "response" for v in (value, inner))


class Chat:
    def __init__(self, session: Session) -> None:
        self.history = History(session)
        self._model = session.model
        # Ids are reused within some runs, so a result answers the latest reply that has its id.
        self._unanswered: dict[str | None, deque[ToolCall]] = {}
        self._latest_calls: deque[ToolCall] = deque()
        self._answered: set[int] = set()
        self._open_reply: Step | None = None
        self._after_response: dict[str | None, int] = {}

    def add(self, message: Fields) -> list[ToolCall]:
        """Take in one message. Returns the tool calls that it answered."""
        if is_response(message.value):
            self._add_response(message)
            return []
        parsed = parse_message(message)
        if parsed is None:
            return []
        # The Responses API lists each call of a reply as an item of its own.
        if self._open_reply and message.raw("type") in CALL_ITEMS:
            self._open_reply.tool_calls += parsed.tool_calls
            self._await_results(parsed.tool_calls)
            return []
        if parsed.role == "assistant":
            self._open_reply = self.add_reply(parsed, message, message)
            return []
        self._open_reply = None
        answered = [self.add_result(result, message) for result in parsed.results]
        if parsed.text is not None or not parsed.results:
            self.history.add_text(parsed.role, parsed.text, images=parsed.images)
        return [call for call in answered if call]

    def _add_response(self, record: Fields) -> None:
        """A response of the Responses API, alone or with the request that it answers."""
        is_pair = record.raw("object") != "response"
        response = record.child("response") if is_pair else record
        request = record.child("request") if record.raw("request") else record
        previous = response.name("previous_response_id") or request.name("previous_response_id")
        sent = request.raw("input") or response.raw("input")
        if previous in self._after_response:
            self.history.rewind(self._after_response[previous])
        items = [{"role": "user", "content": sent}] if isinstance(sent, str) else sent or []
        if not self._after_response and (
            rules := response.raw("instructions") or request.raw("instructions")
        ):
            self.history.add_text("system", str(rules))
        for item in record.holding(items).elements():
            self._add_input(item)
        self._open_reply = None
        self.add_reply(parse_content("assistant", response, "output"), record, response)
        self._after_response[response.name("id") or ""] = self.history.mark()

    def _add_input(self, item: Fields) -> None:
        """A request may bring earlier replies, which are context and no calls."""
        if parsed := parse_message(item):
            if parsed.role != "assistant":
                self.add(item)
                return
            self.history.add_text("assistant", parsed.as_text())
            self._await_results(parsed.tool_calls)

    def add_reply(self, reply: ChatMessage, message: Fields, response: Fields) -> Step:
        """`response` is the object that holds the call's usage, model and id."""
        usage, model = response.child("usage"), response.name("model") or self._model
        step = Step(
            model=model,
            timestamp=response.time("created", "created_at", "timestamp"),
            text=reply.text,
            tool_calls=reply.tool_calls,
            usage=provider_usage(usage, model),
            cost_usd=recorded_cost(usage),
            provider_call_id=response.name("id"),
            location=message.location,
        )
        add_modifiers(step.usage, response)
        previous = self._open_reply
        # Anthropic's SDKs log one reply as a message for each block, under one id.
        if (
            previous
            and step.provider_call_id
            and step.provider_call_id == previous.provider_call_id
        ):
            merge_into(previous, step)
            self._await_results(step.tool_calls)
            return previous
        apply_server_edits(response, step, self.history)
        self.history.add_call(step)
        self._latest_calls = deque()
        self._await_results(reply.tool_calls)
        return step

    def _await_results(self, calls: list[ToolCall]) -> None:
        self._latest_calls += calls
        by_id: dict[str | None, deque[ToolCall]] = {}
        for call in calls:
            by_id.setdefault(call.call_id, deque()).append(call)
        self._unanswered.update(by_id)

    def add_result(self, result: ToolResult, message: Fields) -> ToolCall | None:
        waiting = self._unanswered.get(result.call_id) if result.call_id else self._latest_calls
        while waiting and id(waiting[0]) in self._answered:
            waiting.popleft()
        if not waiting:
            self.history.add_stray_result(result.text, message)
            return None
        call = waiting.popleft()
        self._answered.add(id(call))
        call.output, call.error = result.text, result.error
        self.history.add_result(call, images=result.images)
        return call
