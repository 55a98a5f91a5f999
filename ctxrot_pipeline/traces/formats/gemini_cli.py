"""Gemini CLI's chats: one document in older versions, and a log of changes in newer ones."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import PurePath
from typing import Any

from ctxrot_pipeline.traces.model import (
    MAIN_THREAD,
    Message,
    Role,
    Session,
    Step,
    ToolCall,
    session_key,
)
from ctxrot_pipeline.traces.parsing.chat import id_from_place
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage, parse_content
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_fields, warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.transcripts import (
    Transcript,
    agent_session,
    start_of,
    transcript_reader,
)
from ctxrot_pipeline.traces.parsing.usage import Dialect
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
FAILED_COMMAND = re.compile(r"^Exit Code: [1-9]", re.MULTILINE)


def _is_header(value: Any) -> bool:
    return bool(first_of(value, "sessionId") and first_of(value, "projectHash"))


def _recognises(value: Any) -> bool:
    return _is_header(value) or (first_of(value, "type") == "gemini" and "id" in value)


class _Chat(Transcript):
    """A message is written again as it gains tools and results, so its last form counts."""

    def __init__(self, header: Fields) -> None:
        place = start_of(header)
        self._own_id = header.name("sessionId") or id_from_place(place)
        # A sub-agent's file lies in a folder that is named after its parent.
        folder = PurePath(place.file).parent.name
        is_inner = header.raw("kind") == "subagent" and folder != "chats"
        session = agent_session(FORMAT, place, self._own_id, folder if is_inner else None)
        session.started_at, session.project = header.time("startTime"), header.name("projectHash")
        # A compression shows only in what follows it, and may go on in a new file.
        session.marks_compactions = False
        digest = session_key(FORMAT, self._own_id, str(header.raw("startTime")))
        session.piece = session.piece and replace(session.piece, digest=digest)
        super().__init__(session)
        self._latest: dict[str, Fields] = {}
        # In order: the id of a message that came, the ids of those that went, or a patch.
        self._events: list[str | set[str] | Fields] = []
        self._present: dict[str, None] = {}
        # The results that the last compression took out of the context, by their calls' ids.
        self._compressed: dict[str | None, Message] = {}

    def ends_before(self, line: Fields) -> bool:
        return _is_header(line.value) and line.name("sessionId") != self._own_id

    def add(self, line: Fields) -> None:
        named = line.child("$set") if line.raw("$set") else line
        self.session.title = named.text("summary") or self.session.title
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
        # A result that a compression keeps gets a new id, and its old one is then removed.
        latest_id: dict[int, str] = {}
        for event, following in zip_longest(self._events, self._events[1:]):
            if isinstance(event, set):
                gone = (m for id_ in event for m in made.get(id_, ()) if latest_id[id(m)] == id_)
                self.history.abandon(list(gone))
                continue
            if isinstance(event, Fields):
                self._mask_results(event, made.get(event.name("id") or "", []))
                continue
            message, mark = self._latest[event], self.history.mark()
            if message.raw("type") == "gemini":
                self._add_reply(message)
            elif message.raw("type") == "user":
                reply = self._latest[following] if isinstance(following, str) else None
                is_summary = reply is not None and gemini_message(reply).text == _AFTER_A_SUMMARY
                self._add_user(gemini_message(message), is_summary)
                self._add_kept_results(message)
            else:
                warn_of_unknown_record(message, message.raw("type"))
            made[event] = self.history.since(min(mark, self.history.mark()))
            latest_id |= dict.fromkeys(map(id, made[event]), event)
        return super().finish()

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
                self.history.remove([message])

    def _add_user(self, content: ChatMessage, is_summary: bool) -> None:
        """Results come again in a user's message, and are taken from the call that has them."""
        if (text := content.text) is None:
            return
        if is_own := text.startswith(_OWN_CONTEXT):
            workspace = _WORKSPACE.search(text)
            self.session.working_directory = workspace[1] if workspace else None
        elif is_summary or _SUMMARY in text:
            self._compressed = self.history.results_by_call_id()
            self.history.compact(MAIN_THREAD)
        self.history.add_text("system" if is_own else "user", text, images=content.images)

    def _add_kept_results(self, message: Fields) -> None:
        """After its summary, a compression writes the latest messages again, under new ids."""
        for call_id, text in responses_in(message):
            if result := self._compressed.pop(call_id, None):
                self.history.keep_result(result, text)

    def _add_reply(self, message: Fields) -> None:
        warn_of_unknown_fields(message, {"content", "tokens", "toolCalls"})
        model, text = message.name("model"), gemini_message(message).text
        if not (model or message.raw("tokens")):
            # The client wrote it, to acknowledge a summary or to keep a reply after one.
            self.history.add_text("assistant", gemini_message(message, role="assistant").as_text())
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
        self.history.add_call(step)
        for call, logged in zip(step.tool_calls, message.children("toolCalls"), strict=True):
            if call.output is not None:
                self.history.add_result(call, images=gemini_message(logged, "result").images)


def gemini_message(message: Fields, key: str = "content", role: Role = "user") -> ChatMessage:
    """Takes Gemini's parts apart."""
    content = message.raw(key)
    parts = [content] if isinstance(content, dict) else content
    return parse_content(role, message.quietly(chat_messages({"parts": parts}, role)[0]))


def responses_in(message: Fields, key: str = "content") -> Iterator[tuple[str | None, str]]:
    """The call's id and the text of each result among the message's parts."""
    parts = message.raw(key)
    if not isinstance(parts, list):
        return
    for part in parts:
        if answer := first_of(part, "functionResponse"):
            yield message.quietly(answer).name("id"), output_of(first_of(answer, "response")) or ""


def output_of(response: Any) -> str | None:
    return as_text(first_of(response, "output", "error") or response)


def _tool_call(call: Fields) -> ToolCall:
    result = call.raw("result")
    parts = result if isinstance(result, list) else [result]
    responses = [first_of(first_of(part, "functionResponse"), "response") for part in parts]
    output = output_of(next(filter(None, responses), result))
    failed = call.raw("status") == "error" or bool(
        call.raw("name") == "run_shell_command" and FAILED_COMMAND.search(output or "")
    )
    return ToolCall(
        call.name("name") or "unknown",
        call.name("id"),
        call.raw("args"),
        output,
        error=failed if call.raw("status") in ("success", "error") else None,
        started_thread=call.name("agentId"),
    )


READER = transcript_reader(FORMAT, _recognises, _Chat)
