"""What the readers of coding agents share: an agent writes one line for each thing that happens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session, Step, ToolCall, session_key
from ctxrot_pipeline.traces.parsing.chat import id_from_place
from ctxrot_pipeline.traces.parsing.chat_content import ToolResult
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.reader import TranscriptReader


def agent_session(
    agent: str, place: Location, own_id: str | None, parent_id: str | None = None
) -> Session:
    """With a `parent_id` this is a sub-agent, which will become a thread of that session."""
    own_id = own_id or id_from_place(place)
    session_id = parent_id or own_id
    key, digest = session_key(agent, session_id), session_key(agent, own_id)
    return Session(
        session_id,
        agent,
        place,
        key,
        agent=agent,
        marks_compactions=True,
        keeps_images=True,
        piece=Piece(key, digest, order=1, thread=own_id) if parent_id else Piece(key, digest),
    )


def start_of(line: Fields) -> Location:
    return Location(line.location.file, line.location.line)


class Transcript(ABC):
    """One session, built line by line. A subclass is made from the first line, then given all."""

    def __init__(self, session: Session) -> None:
        self.session, self.history = session, History(session)
        self._unanswered: dict[str | None, ToolCall] = {}

    @abstractmethod
    def ends_before(self, line: Fields) -> bool:
        """Whether the line starts another session, as where files were put end to end."""

    @abstractmethod
    def add(self, line: Fields) -> None: ...

    def finish(self) -> Session:
        return self.history.finish()

    def add_reply(self, step: Step) -> None:
        self.history.add_call(step)
        self.await_results(step.tool_calls)

    def await_results(self, calls: Iterable[ToolCall]) -> None:
        self._unanswered.update((call.call_id, call) for call in calls)

    def unanswered(self, call_id: str | None) -> ToolCall | None:
        return self._unanswered.get(call_id)

    def add_result(self, result: ToolResult, line: Fields, thread: str = MAIN_THREAD) -> None:
        if call := self._unanswered.pop(result.call_id, None):
            call.output, call.error = result.text, result.error
            self.history.add_result(call, thread, result.images)
        else:
            self.history.add_stray_result(result.text, line, thread, result.images)


def transcript_reader(
    agent: str, recognises: Callable[[Any], bool], begin: Callable[[Fields], Transcript]
) -> TranscriptReader:
    def finished(transcript: Transcript, records: int) -> Session:
        session = transcript.finish()
        # A transcript only grows, so of two copies the longer is the later.
        session.records, session.precedence = records, (ORIGINAL_RANK, records)
        return session

    def read(lines: Iterable[Fields], limits: Limits) -> Iterator[Session]:
        transcript, records = None, 0
        for line in lines:
            if not isinstance(line.value, dict):
                line.leave_out(f"it is no line of a {agent} transcript")
                continue
            if transcript and transcript.ends_before(line):
                yield finished(transcript, records)
                transcript, records = None, 0
            transcript = transcript or begin(line)
            transcript.add(line)
            records += 1
        if transcript:
            yield finished(transcript, records)

    return TranscriptReader(agent, recognises, read)
