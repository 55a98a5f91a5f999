"""Claude Code transcripts: a line for each block of a reply, each result, and much else."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import repeat
from operator import attrgetter
from pathlib import PurePath
from typing import Any

import msgspec

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Code, Location
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.claude_code.attachments import Attachments
from ctxrot_pipeline.traces.formats.claude_code.authors import was_typed
from ctxrot_pipeline.traces.formats.claude_code.own_totals import OwnTotals
from ctxrot_pipeline.traces.formats.claude_code.queue import PromptQueue
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import (
    CLAUDE_CODE,
    MAIN_THREAD,
    WORKFLOW,
    Message,
    Session,
    Step,
    ToolCall,
    Usage,
    session_key,
)
from ctxrot_pipeline.traces.parsing.chat import id_from_place
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage, ToolResult, parse_content
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_fields, warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.providers import provider_usage
from ctxrot_pipeline.traces.parsing.server_edits import apply_server_edits
from ctxrot_pipeline.traces.parsing.split_replies import SYNTHETIC_MODEL, merge_into
from ctxrot_pipeline.traces.reader import TranscriptReader

FORMAT = CLAUDE_CODE

# For each kind of line that holds no message, a key that only Claude Code's has.
_OTHER_LINES = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    "queue-operation": "sessionId",
    "progress": "toolUseID",
    "system": "userType",
}
# A project's folder is named after its path, with dashes for separators.
_PROJECT_FOLDER = re.compile(r"-.+|[A-Za-z]--.+")
# These repeat what the conversation's lines hold.
_REPEATING_LINES = ("api-request", "api-request-shape", "api-request-blob", "call-started")
_READ_LINES = ("progress", "file-history-snapshot", "cost-state", *_REPEATING_LINES)
_KNOWN_FIELDS = {
    *("message", "toolUseResult", "mcpMeta", "wireToolInputs", "content", "usage", "type", "uuid"),
    *("parentUuid", "sessionId", "timestamp", "cwd", "version", "gitBranch", "userType", "slug"),
    *("isSidechain", "entrypoint", "requestId", "id", "role", "model", "stop_reason"),
}
_SPEAKERS = ("user", "assistant")
_COUNTS_OF = attrgetter(*Usage.__slots__)
_AGENT_ID = re.compile(r"^agentId: (\w+)", re.MULTILINE)
_WARMUP_PROMPT = "Warmup"
# The kinds of line that name a session, the best first, each with the key of that name.
_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}


def _recognises(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(kind := value.get("type"), str):
        return False
    if kind in _SPEAKERS:
        has_content = isinstance(message := value.get("message"), dict) and "content" in message
        return has_content and any(key in value for key in ("sessionId", "uuid", "requestId"))
    return _OTHER_LINES.get(kind, "") in value


def _read(lines: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    transcript: _Transcript | None = None
    # Each line's thread, by its uuid.
    threads: dict[str, str] = {}
    for line in lines:
        if not isinstance(line.raw("type"), str):
            line.leave_out("it is no line of a Claude Code transcript")
            continue
        if transcript and transcript.ends_before(line, threads, limits):
            yield transcript.finish()
            transcript = None
        transcript = transcript or _Transcript(line.location, threads)
        transcript.add(line)
    if transcript and transcript.has_conversation:
        yield transcript.finish()


class _Transcript:
    def __init__(self, start: Location, threads: dict[str, str]) -> None:
        location = Location(start.file, start.line)
        self._session = Session("", FORMAT, location, "", (ORIGINAL_RANK, 0), records=0)
        self._session.agent, self._session.marks_compactions = CLAUDE_CODE, True
        self._session.keeps_images = True
        self._session.progress_bytes = self._session.snapshot_bytes = 0
        self._history = History(self._session)
        self._queue = PromptQueue(self._history)
        self._attachments = Attachments(self._history, self._queue)
        self._own_totals = OwnTotals(self._session, self._history)
        if threads:
            # An earlier part of this file was read as a session, or a piece, of its own.
            self._own_totals.inherit()
        self._file_id = id_from_place(Location(start.file))
        self._threads = threads
        self._replies: dict[tuple[str, str], tuple[Step, str | None]] = {}
        self._calls: dict[str | None, tuple[ToolCall, int]] = {}
        # A quick tool's result can be written before the line that asks for it.
        self._early: dict[str, list[tuple[ToolResult, Fields]]] = defaultdict(list)
        self._parents: dict[str, int | None] = {}
        self._warmups: set[str] = set()
        self._uuids: set[str] = set()
        self._preserved_uuids: set[str] = set()
        self._titles: list[Fields] = []
        self._branches: dict[str | None, int] = defaultdict(int)
        # The point in the main thread after each of its lines.
        self._marks: dict[str, int] = {}
        self._last_main_step: int | None = None
        self._characters = 0
        self._last_usage: tuple[Any, Usage] = None, Usage()
        self.has_conversation = self._was_compacted = False

    def ends_before(self, line: Fields, threads: dict[str, str], limits: Limits) -> bool:
        """At another session's lines or, to bound memory, where a huge one can be cut."""
        own_id = line.raw("sessionId")
        if own_id == self._session.session_id and self._characters <= limits.transcript_piece_bytes:
            return False
        # A resumed session's file begins with lines that still carry the old id.
        if (
            own_id
            and self.has_conversation
            and own_id not in (self._session.session_id, self._file_id)
        ):
            parent = line.raw("parentUuid") or line.raw("logicalParentUuid")
            return (
                bool(self._session.session_id and line.raw("uuid")) and str(parent) not in threads
            )
        if line.raw("subtype") == "compact_boundary":
            return self._characters > limits.transcript_piece_bytes
        if self._characters <= 2 * limits.transcript_piece_bytes or line.raw("type") != "assistant":
            return False
        return (MAIN_THREAD, line.child("message").name("id")) not in self._replies

    def add(self, line: Fields) -> None:
        session, kind = self._session, line.raw("type")
        session.records += 1
        self._own_totals.follow(line)
        if isinstance(version := line.raw("version"), str):
            session.agent_version = version
        is_settled = line.raw("sessionId") == session.session_id and session.working_directory
        if not is_settled and (line.raw("uuid") or not session.session_id):
            if (own_id := line.name("sessionId")) and own_id != session.session_id:
                if self.has_conversation:
                    self._own_totals.inherit()
                session.session_id, session.started_at = own_id, None
            session.working_directory = session.working_directory or line.text("cwd")
        if kind == "progress":
            self._add_progress(line)
        elif kind in _SPEAKERS:
            self._add_speaker(line, kind)
        else:
            if kind in _TITLES:
                self._titles.append(line)
            elif kind == "file-history-snapshot":
                session.snapshot_bytes = (session.snapshot_bytes or 0) + _size(line)
            self._add_line(line, self._thread(line))
        if isinstance(uuid := line.raw("uuid"), str):
            self._uuids.add(uuid)

    def finish(self) -> Session:
        for thread in list(self._early):
            self._give_up_on_early_results(thread)
        session = self._history.finish()
        session.session_id = session.session_id or self._file_id
        session.key = session_key(FORMAT, session.session_id)
        session.project, session.title = _project(session), self._title()
        session.branch = max(
            filter(None, self._branches), key=self._branches.__getitem__, default=None
        )
        ids = (f"{step.provider_call_id} {step.usage.output_tokens}" for step in session.steps)
        digest = session_key(session.key, str(session.records), *ids)
        is_parent = any(message.thread == MAIN_THREAD for message in session.messages)
        session.piece = Piece(session.key, digest, order=0 if is_parent else 1)
        return session

    def _title(self) -> str | None:
        """The session's best name. A file may also hold the names of other sessions."""
        latest = {
            line.raw("type"): line
            for line in self._titles
            if line.raw("sessionId") == self._session.session_id
            or line.name("leafUuid") in self._uuids
        }
        return next(
            (latest[kind].text(key) for kind, key in _TITLES.items() if kind in latest), None
        )

    def _add_progress(self, line: Fields) -> None:
        self._session.progress_bytes = (self._session.progress_bytes or 0) + _size(line)
        if (data := line.child("data")).raw("type") == "agent_progress":
            thread = data.name("agentId") or line.name("parentToolUseID") or "sub-agent"
            if started_by := self._calls.get(line.name("parentToolUseID")):
                self._parents.setdefault(thread, started_by[1])
            self._add_line(data.child("message"), thread)

    def _add_speaker(self, line: Fields, kind: str) -> None:
        session, parent = self._session, line.raw("parentUuid")
        warn_of_unknown_fields(line, _KNOWN_FIELDS)
        if kind == "assistant":
            warn_of_unknown_fields(line.holding(line.raw("message"), "message"), _KNOWN_FIELDS)
            self._branches[line.text("gitBranch")] += 1
        moment = line.time("timestamp")
        if moment and (session.started_at is None or moment < session.started_at):
            session.started_at = moment
        # A file's first line may go on from another file, and sub-agents are counted whole.
        is_lost = isinstance(parent, str) and self._uuids and parent not in self._uuids
        if is_lost and not line.raw("isSidechain"):
            session.parentless_characters += _size(line.child("message"))
        self._add_line(line, self._thread(line), moment)

    def _thread(self, line: Fields) -> str:
        if not line.flag("isSidechain"):
            return MAIN_THREAD
        # Before sub-agents had ids, only the chain of parents told them apart.
        inherited = self._threads.get(line.name("parentUuid") or "", MAIN_THREAD)
        own = f"sidechain-{(line.name('uuid') or '')[:8]}"
        return line.name("agentId") or (own if inherited == MAIN_THREAD else inherited)

    def _add_line(self, line: Fields, thread: str, moment: datetime | None = None) -> None:
        if uuid := line.name("uuid"):
            # Resuming can write the whole history again.
            if self._threads.get(uuid) == thread and self.has_conversation:
                return
            self._threads[uuid] = thread
        kind = line.raw("type")
        if kind == "assistant":
            self._add_reply(line, thread, moment)
        elif kind == "user":
            self._add_user(line, thread)
        elif kind == "attachment":
            self._attachments.add(line, thread)
        elif kind == "queue-operation":
            self._queue.follow(line)
        elif line.raw("subtype") == "microcompact_boundary":
            cleared = line.child("microcompactMetadata").raw("compactedToolIds")
            ids = set(map(str, cleared)) if isinstance(cleared, list) else set()
            results = self._history.results(thread)
            self._history.remove(m for m in results if m.result_of and m.result_of.call_id in ids)
        elif line.raw("subtype") == "compact_boundary":
            self._compact(line.child("compactMetadata"), thread)
        elif kind and kind not in _READ_LINES:
            warn_of_unknown_record(line, line.raw("subtype") or kind)
        self.has_conversation |= kind in _SPEAKERS
        if uuid and thread == MAIN_THREAD:
            self._marks[uuid] = self._history.mark()

    def _compact(self, details: Fields, thread: str) -> None:
        self._attachments.compact(thread)
        self._history.compact(thread, self._preserved(details) if thread == MAIN_THREAD else ())
        self._was_compacted = True
        if thread != MAIN_THREAD:
            return
        self._marks = {}
        preserved = details.child("preservedMessages").raw("uuids")
        self._preserved_uuids = set(map(str, preserved)) if isinstance(preserved, list) else set()
        if details.raw("trigger") == "auto":
            sizes = (self._session.compacts_at, details.count("preTokens"))
            self._session.compacts_at = max(filter(None, sizes), default=None)

    def _preserved(self, details: Fields) -> list[Message]:
        """The latest messages, which a compaction may keep beside its summary."""
        head, uuids = details.child("preservedSegment").name("headUuid"), list(self._marks)
        if head not in uuids[1:]:
            return []
        return self._history.since(self._marks[uuids[uuids.index(head) - 1]])

    def _add_reply(self, line: Fields, thread: str, moment: datetime | None) -> None:
        message = line.child("message")
        if not message.value:
            line.reject("message", "an object", Code.MISSING_FIELD)
            return
        if message.raw("model") == SYNTHETIC_MODEL:
            line.note(Code.NOT_A_CALL, "The client wrote this reply itself; it is no call.")
            return
        reply, request_id = self._parsed("assistant", message), line.name("requestId")
        call_id = message.name("id") or request_id
        part = Step(
            thread,
            message.name("model"),
            moment or line.time("timestamp"),
            reply.text,
            reply.tool_calls,
            self._usage(message),
            provider_call_id=call_id,
            cost_usd=line.amount("costUSD"),
            scored=thread not in self._warmups,
            location=line.location,
        )
        # A fork writes the replies that a compaction preserved again. It sets their counts to 0,
        # except for those of the cache's lifetimes.
        if line.name("uuid") in self._preserved_uuids and not part.usage.output_tokens:
            part.copied, part.usage = True, Usage()
        step, first_request = self._replies.get((thread, call_id or ""), (None, None))
        # Some gateways give every reply one id; the request's id then tells them apart.
        if (
            call_id
            and step
            and (None in (request_id, first_request) or request_id == first_request)
        ):
            merge_into(step, part)
        else:
            step = part
            self._replies[thread, call_id or ""] = step, request_id
            if thread != MAIN_THREAD:
                step.parent_step = self._parents.setdefault(thread, self._last_main_step)
            else:
                self._queue.deliver()
            if self._early:
                self._give_up_on_early_results(thread, but=step.tool_calls)
            apply_server_edits(message, step, self._history)
            number = self._history.add_call(step)
            self._last_main_step = number if thread == MAIN_THREAD else self._last_main_step
        for call in step.tool_calls[len(step.tool_calls) - len(part.tool_calls) :]:
            self._calls.setdefault(call.call_id, (call, self._last_main_step or 0))
        if self._early:
            self._take_results(self._early.pop(thread, ()), thread)

    def _usage(self, message: Fields) -> Usage:
        """A reply's lines repeat its usage, so the last is reused unless it had a problem."""
        given, (last, usage) = message.raw("usage"), self._last_usage
        if given is None or given != last:
            problems = len(message.problems)
            usage = provider_usage(message.child("usage"))
            self._last_usage = given if len(message.problems) == problems else None, usage
        return Usage(*_COUNTS_OF(usage))

    def _add_user(self, line: Fields, thread: str) -> None:
        parsed = self._parsed("user", line.child("message"))
        if parsed.text == _WARMUP_PROMPT and thread != MAIN_THREAD:
            self._warmups.add(thread)
        if line.raw("isCompactSummary") and not self._history.was_just_compacted(thread):
            # The first versions wrote no boundary before a summary.
            self._compact(line.child("compactMetadata"), thread)
        if thread == MAIN_THREAD and not parsed.results:
            self._follow_parent(line)
        self._take_results(
            [*self._early.pop(thread, ()), *zip(parsed.results, repeat(line))], thread
        )
        if not parsed.results:
            self._give_up_on_early_results(thread)
        if parsed.text is not None:
            self._queue.note_logged(parsed.text)
            self._history.add_prompt(parsed, line, thread, was_typed(line))

    def _add_result(self, result: ToolResult, line: Fields, thread: str) -> None:
        call, _ = self._calls.pop(result.call_id)
        call.output, call.error = result.text, result.error
        details = line.raw("toolUseResult")
        if isinstance(agent := first_of(details, "agentId"), str):
            call.started_thread = agent
        elif call.name in ("Task", "Agent") and (named := _AGENT_ID.search(result.text or "")):
            # Within a sub-agent, results come without their details.
            call.started_thread = named[1]
        elif call.name == "Workflow" and isinstance(run := first_of(details, "runId"), str):
            call.started_thread = WORKFLOW + run
        elif first_of(details, "totalToolUseCount") is not None and not self._parents:
            # Before sub-agents had ids they were written into this file, which has none.
            call.started_thread = call.call_id
        self._history.add_result(call, thread, result.images).line = line.location.line

    def _take_results(self, results: Iterable[tuple[ToolResult, Fields]], thread: str) -> None:
        for result, line in results:
            if result.call_id in self._calls:
                self._add_result(result, line, thread)
            else:
                self._early[thread].append((result, line))

    def _give_up_on_early_results(self, thread: str, but: Iterable[ToolCall] = ()) -> None:
        early = self._early.pop(thread, ())
        coming = {call.call_id for call in but} if early else ()
        for result, line in early:
            if result.call_id in coming:
                self._early[thread].append((result, line))
            else:
                self._history.add_stray_result(result.text, line, thread, result.images)

    def _follow_parent(self, prompt: Fields) -> None:
        """After a rewind, a prompt descends from a line that earlier prompts already followed."""
        mark = self._marks.get(prompt.name("parentUuid") or "")
        if prompt.value.get("parentUuid", "") is None and not prompt.raw("isCompactSummary"):
            mark = None if self._was_compacted else 0
        # Parallel tool calls branch too, but nothing is abandoned there, least of all a prompt.
        later = [] if mark is None else self._history.since(mark)
        if mark is not None and [m.role for m in later if m.role != "system"][:1] == ["user"]:
            self._history.rewind(mark)

    def _parsed(self, role: Any, message: Fields) -> ChatMessage:
        parsed = parse_content(role, message)
        self._characters += len(parsed.text or "")
        for result in parsed.results:
            self._characters += len(result.text or "")
        for call in parsed.tool_calls:
            self._characters += len(msgspec.json.encode(call.arguments))
        return parsed


def _size(fields: Fields) -> int:
    return len(msgspec.json.encode(fields.value))


def _project(session: Session) -> str | None:
    folders = PurePath(session.location.file).parts[-4:-1]
    named = [folder for folder in folders if _PROJECT_FOLDER.fullmatch(folder)]
    return (
        named[-1]
        if named
        else re.sub(r"[^A-Za-z0-9]", "-", session.working_directory or "") or None
    )


READER = TranscriptReader(FORMAT, _recognises, _read)
