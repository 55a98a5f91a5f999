"""Gemini CLI's chats: one document in older versions, and a log of changes in newer ones."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import PurePath
from typing import Any

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session, Step, ToolCall, session_key
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage, parse_content
from ctxrot_pipeline.traces.parsing.conversation import id_from_place
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.usage import Dialect, warn_of_unknown_call
from ctxrot_pipeline.traces.reader import TranscriptReader
from ctxrot_pipeline.traces.spans.messages import as_text, chat_messages

FORMAT = "gemini-cli"

_USAGE = Dialect(
    {
        **{role: role for role in ("input", "output", "total")},
        "cache_read": "cached",
        "reasoning": "thoughts",
        "more_input": "tool",
    },
    reasoning_in_output=False,
    cache_varies=False,
)
_OWN_CONTEXT, _SUMMARY = "<session_context>", "<state_snapshot>"
_AFTER_A_SUMMARY = "Got it. Thanks for the additional context!"
_WORKSPACE = re.compile(r"Workspace Directories:\**\n\s*- (.+)")
_FAILED_COMMAND = re.compile(r"^Exit Code: [1-9]", re.MULTILINE)


def _is_header(value: Any) -> bool:
    return bool(first_of(value, "sessionId") and first_of(value, "projectHash"))


def _recognises(value: Any) -> bool:
    return _is_header(value) or (first_of(value, "type") == "gemini" and "id" in value)


def _read(lines: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    chat: _Chat | None = None
    for line in lines:
        if not isinstance(line.value, dict):
            line.leave_out("it is no line of a Gemini CLI chat")
            continue
        if chat and _is_header(line.value) and line.name("sessionId") != chat.own_id:
            yield chat.finish()
            chat = None
        chat = chat or _Chat(line)
        chat.add(line)
    if chat:
        yield chat.finish()


class _Chat:
    """A message is written again as it gains tools and results, so its last form counts."""

    def __init__(self, header: Fields) -> None:
        place = Location(header.location.file, header.location.line)
        self.own_id = header.name("sessionId") or id_from_place(place)
        # A sub-agent's file lies in a folder that is named after its parent.
        folder = PurePath(place.file).parent.name
        is_inner = header.raw("kind") == "subagent" and folder != "chats"
        session_id = folder if is_inner else self.own_id
        key = session_key(FORMAT, session_id)
        self._session = Session(session_id, FORMAT, place, key, records=0, agent=FORMAT)
        self._session.started_at, self._session.keeps_images = header.time("startTime"), True
        self._session.project = header.name("projectHash")
        # A session goes on in a new file after a compression.
        digest = session_key(FORMAT, self.own_id, str(header.raw("startTime")))
        self._session.piece = Piece(key, digest, int(is_inner), self.own_id if is_inner else None)
        self._history = History(self._session)
        self._latest: dict[str, Fields] = {}
        # In order: the id of a message that came, the ids of those that went, or a patch.
        self._events: list[str | set[str] | Fields] = []
        self._present: dict[str, None] = {}

    def add(self, line: Fields) -> None:
        self._session.records += 1
        named = line.child("$set") if line.raw("$set") else line
        self._session.title = named.text("summary") or self._session.title
        if line.raw("$patch"):
            patch = line.child("$patch")
            self._events += [patch] if patch.raw("id") else patch.children("updates")
            removed = patch.raw("removeIds")
            self._remove(map(str, removed) if isinstance(removed, list) else ())
        elif target := line.name("$rewindTo"):
            ids = list(self._present)
            self._remove(ids[ids.index(target) if target in ids else 0 :])
        elif line.child("$set").raw("messages") is not None:
            messages = list(line.child("$set").children("messages"))
            self._remove(self._present.keys() - {message.name("id") for message in messages})
            self._add_messages(m for m in messages if m.name("id") not in self._latest)
        else:
            self._add_messages([line] if line.raw("type") else line.children("messages"))

    def finish(self) -> Session:
        made: dict[str, list[Message]] = {}
        for event, following in zip_longest(self._events, self._events[1:]):
            if isinstance(event, set):
                self._history.abandon([m for id_ in event for m in made.get(id_, ())])
                continue
            if isinstance(event, Fields):
                self._mask_results(event, made.get(event.name("id") or "", []))
                continue
            message, mark = self._latest[event], self._history.mark()
            if message.raw("type") == "gemini":
                self._add_reply(message)
            elif message.raw("type") == "user":
                reply = self._latest[following] if isinstance(following, str) else None
                is_summary = reply is not None and _content(reply).text == _AFTER_A_SUMMARY
                self._add_user(_content(message), is_summary)
            elif message.raw("tokens"):
                warn_of_unknown_call(message, "type")
            made[event] = self._history.since(min(mark, self._history.mark()))
        self._session.precedence = (ORIGINAL_RANK, len(self._session.steps))
        return self._history.finish()

    def _add_messages(self, messages: Iterable[Fields]) -> None:
        for message in messages:
            own_id = message.name("id") or str(message.location)
            if own_id not in self._latest:
                self._events.append(own_id)
                self._present[own_id] = None
            elif not message.raw("tokens"):
                message.value["tokens"] = self._latest[own_id].raw("tokens")
            self._latest[own_id] = message

    def _remove(self, ids: Iterable[str]) -> None:
        self._events.append(gone := set(ids))
        for each in gone:
            self._present.pop(each, None)

    def _mask_results(self, patch: Fields, messages: list[Message]) -> None:
        """A patch puts a notice in the place of an old result."""
        notices = {
            call.call_id: call.output for call in map(_tool_call, patch.children("toolCalls"))
        }
        for message in messages:
            call = message.result_of
            if call and notices.get(call.call_id) not in (None, call.output):
                self._history.remove([message])

    def _add_user(self, content: ChatMessage, is_summary: bool) -> None:
        """Results come again in a user's message, and are taken from the call that has them."""
        if (text := content.text) is None:
            return
        if is_own := text.startswith(_OWN_CONTEXT):
            workspace = _WORKSPACE.search(text)
            self._session.working_directory = workspace[1] if workspace else None
        elif is_summary or _SUMMARY in text:
            self._history.compact(MAIN_THREAD)
        self._history.add_text("system" if is_own else "user", text, images=content.images)

    def _add_reply(self, message: Fields) -> None:
        model, text = message.name("model"), _content(message).text
        if not (model or message.raw("tokens")):
            # The client wrote it, as when it acknowledges a summary.
            self._history.add_text("assistant", text)
            return
        step = Step(
            model=model,
            timestamp=message.time("timestamp"),
            text=text,
            tool_calls=list(map(_tool_call, message.children("toolCalls"))),
            usage=_USAGE.read(message.child("tokens"), model),
            provider_call_id=message.name("id"),
            location=message.location,
        )
        self._history.add_call(step)
        for call, logged in zip(step.tool_calls, message.children("toolCalls"), strict=True):
            if call.output is not None:
                self._history.add_result(call, images=_content(logged, "result").images)


def _content(message: Fields, key: str = "content") -> ChatMessage:
    content = message.raw(key)
    parts = [content] if isinstance(content, dict) else content
    return parse_content("user", message.quietly(chat_messages({"parts": parts}, "user")[0]))


def _tool_call(call: Fields) -> ToolCall:
    result = call.raw("result")
    parts = result if isinstance(result, list) else [result]
    responses = [first_of(first_of(part, "functionResponse"), "response") for part in parts]
    response = next(filter(None, responses), result)
    output = as_text(first_of(response, "output", "error") or response)
    failed = call.raw("status") == "error" or bool(
        call.raw("name") == "run_shell_command" and _FAILED_COMMAND.search(output or "")
    )
    return ToolCall(
        call.name("name") or "unknown",
        call.name("id"),
        call.raw("args"),
        output,
        error=failed if call.raw("status") in ("success", "error") else None,
        started_thread=call.name("agentId"),
    )


READER = TranscriptReader(FORMAT, _recognises, _read)
