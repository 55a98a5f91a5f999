"""OpenAI-style message lists: bare, under `messages`, or one message to a line."""

from collections.abc import Iterable, Iterator
from typing import Any

from ctxrot_pipeline.problems import Location
from ctxrot_pipeline.readers.base import RecordReader, TranscriptReader
from ctxrot_pipeline.readers.chat_content import is_message
from ctxrot_pipeline.readers.conversation import Conversation, chat_session, id_from_place
from ctxrot_pipeline.readers.fields import Fields
from ctxrot_pipeline.readers.usage import provider_usage
from ctxrot_pipeline.trace import Session, Usage

FORMAT = "messages"


def holds_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _recognises(value: Any) -> bool:
    return holds_messages(value.get("messages") if isinstance(value, dict) else value)


def _read(record: Fields) -> Session:
    session_id = record.name("session_id", "conversation_id", "instance_id", "id")
    session_id = session_id or id_from_place(record.location)
    session = chat_session(FORMAT, session_id, record.location, record.value)
    has_agent_object = isinstance(record.raw("agent"), dict)
    session.agent = record.child("agent").name("name") if has_agent_object else record.name("agent")
    session.model = record.name("model")
    session.started_at = record.time("started_at", "timestamp", "created_at", "created")
    session.success = record.flag("success")
    is_bare = isinstance(record.value, list)
    _follow(session, record.elements() if is_bare else record.children("messages"))
    # Beside several replies, a usage object may be their sum or the last one's: don't guess.
    if len(session.steps) == 1 and session.steps[0].usage == Usage():
        session.steps[0].usage = provider_usage(record.child("usage"))
    return session


def _read_transcript(messages: Iterable[Fields]) -> Iterator[Session]:
    for position, run in enumerate(_runs(messages), start=1):
        start = Location(run[0].location.file, run[0].location.line)
        session_id = id_from_place(Location(start.file, position))
        session = chat_session(FORMAT, session_id, start, [message.value for message in run])
        session.records = len(run)
        yield _follow(session, run)


def _runs(messages: Iterable[Fields]) -> Iterator[list[Fields]]:
    """Each array in the file is a conversation of its own."""
    run: list[Fields] = []
    for message in messages:
        if run and message.location.pointer == "/0":
            yield run
            run = []
        run.append(message)
    if run:
        yield run


def _follow(session: Session, messages: Iterable[Fields]) -> Session:
    conversation = Conversation(session)
    for message in messages:
        conversation.add(message)
    return conversation.history.finish()


READER = RecordReader(FORMAT, _recognises, _read)
TRANSCRIPT_READER = TranscriptReader(FORMAT, is_message, _read_transcript)
