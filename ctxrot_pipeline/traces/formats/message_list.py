"""OpenAI-style message lists: bare, under `messages`, or one message to a line."""

from collections.abc import Iterable, Iterator
from typing import Any

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Code, Location, Severity
from ctxrot_pipeline.traces.model import Session, Usage
from ctxrot_pipeline.traces.parsing.chat import Chat, chat_session, id_from_place, is_response
from ctxrot_pipeline.traces.parsing.chat_content import is_message, parse_content
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.providers import provider_usage, recorded_cost
from ctxrot_pipeline.traces.reader import RecordReader, TranscriptReader

FORMAT = "messages"


def _is_entry(value: Any) -> bool:
    return is_message(value) or is_response(value)


def _recognises(value: Any) -> bool:
    messages = value.get("messages") if isinstance(value, dict) else value
    return isinstance(messages, list) and any(map(_is_entry, messages))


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
    # Anthropic's API takes the system prompt beside the messages.
    system = parse_content("system", record, "system").text
    _follow(session, record.elements() if is_bare else record.children("messages"), system)
    _apply_record_usage(session, record.child("usage"))
    return session


def _apply_record_usage(session: Session, usage: Fields) -> None:
    if not usage.value or any(step.usage != Usage() for step in session.steps):
        return
    if len(session.steps) == 1:
        session.steps[0].usage = provider_usage(usage, session.steps[0].model)
        session.steps[0].cost_usd = recorded_cost(usage)
    else:
        message = "This usage may be the replies' sum or the last one's, so it is not used."
        usage.note(Code.AMBIGUOUS_USAGE, f"{message} Give each reply its own.", Severity.WARNING)


def _read_transcript(messages: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    for (array, own_id), run in _runs(messages).items():
        start = Location(run[0].location.file, run[0].location.line)
        session_id = own_id or id_from_place(Location(start.file, array))
        session = chat_session(FORMAT, session_id, start, [message.value for message in run])
        session.records = len(run)
        _follow(session, run)
        roles = [message.role for message in session.messages]
        if not own_id and "assistant" in roles and "system" in roles[roles.index("assistant") :]:
            text = "A system message follows replies; if it starts another conversation, give "
            run[0].note(Code.AMBIGUOUS_SESSION, text + "each a session_id.", Severity.WARNING)
        yield session


def _runs(messages: Iterable[Fields]) -> dict[tuple[int, str | None], list[Fields]]:
    """Each array in the file is a conversation of its own, and so is each id on a message."""
    runs: dict[tuple[int, str | None], list[Fields]] = {}
    array, own_id = 1, None
    # Responses without messages between them form one conversation for each chain of ids.
    chains: dict[str | None, str | None] = {}
    has_messages = False
    for message in messages:
        has_messages |= not is_response(message.value)
        if not has_messages:
            response = message.child("response") if message.raw("response") else message
            links = (response, message, message.child("request"))
            previous = next(
                filter(None, (each.name("previous_response_id") for each in links)), None
            )
            own_id = chains.setdefault(previous, previous) if previous else response.name("id")
            chains[response.name("id")] = own_id
        if runs and message.location.pointer == "/0":
            array, own_id = array + 1, None
        own_id = message.name("session_id", "conversation_id") or own_id
        runs.setdefault((array, own_id), []).append(message)
    return runs


def _follow(session: Session, messages: Iterable[Fields], system: str | None = None) -> None:
    chat = Chat(session)
    if system:
        chat.history.add_text("system", system)
    for message in messages:
        chat.add(message)
    chat.history.finish()


READER = RecordReader(FORMAT, _recognises, _read)
TRANSCRIPT_READER = TranscriptReader(FORMAT, _is_entry, _read_transcript)
