"""A step's text, read from its source when it is asked for, and redacted."""

import json
import threading
from collections.abc import Iterator
from typing import Any

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.privacy.stand_ins import StandIns
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.stages.read.texts import session_texts
from ctxrot_pipeline.traces.model import Session, message_text

# A heading, and the text beneath it.
HeadedText = tuple[str, str]

_NOT_HELD = "(The trace doesn't hold this text.)"


class StepTexts:
    """It keeps the session's text once read, and may be called from any thread."""

    def __init__(self, tables: AnalysedTables, stand_ins: StandIns, config: RunConfig) -> None:
        self._config = config
        self.follow(tables, stand_ins)
        self._read: tuple[AnalysedTables, SessionText] | None = None
        self._lock = threading.Lock()

    def follow(self, tables: AnalysedTables, stand_ins: StandIns) -> None:
        self.tables, self._redactor = stand_ins.undone(tables), stand_ins.redactor()
        self.shown_steps = tables.steps

    def passages(self, number: int, whole_context: bool) -> list[HeadedText]:
        tables, text = self._source()
        if number not in text.places:
            return [("Not available", "The step is no longer in its place in the input.")]
        if whole_context:
            thread = tables.steps.filter(step=number)["thread"][0]
            found = _prompt(text.prompt(number, tables.steps.filter(thread=thread)["step"]))
        else:
            found = _exchange(*text.places[number])
        return [
            (self._redactor.text(heading), _readable(self._redactor.value(content)))
            for heading, content in found
        ] or [("Context", _NOT_HELD)]

    def _source(self) -> tuple[AnalysedTables, SessionText]:
        with self._lock:
            tables = self.tables
            if self._read is None or self._read[0] is not tables:
                key = tables.sessions["session_key"][0]
                self._read = tables, session_texts(tables, [key], self._config)[key]
            return self._read


def _exchange(piece: Session, number: int) -> Iterator[tuple[str, Any]]:
    """Earlier replies and results are left out, since their own steps show them."""
    for message in piece.messages:
        if message.entered_step == number and not (message.reply or message.result_of):
            yield f"New in the context: {message.role}", message_text(message)
    step = piece.steps[number - 1]
    if step.text or not step.tool_calls:
        yield "Reply", step.text
    for call in step.tool_calls:
        yield f"Call of {call.name}", call.arguments
        yield f"{'Error from' if call.error else 'Result of'} {call.name}", call.output


def _prompt(prompt: Any) -> Iterator[tuple[str, Any]]:
    for message in prompt if isinstance(prompt, list) else [prompt]:
        if isinstance(message, dict) and "role" in message:
            rest = {key: each for key, each in message.items() if key != "role" and each}
            yield str(message["role"]), rest if rest.keys() - {"content"} else rest.get("content")
        else:
            yield "Prompt", message


def _readable(value: Any) -> str:
    """Arguments come one to a line, so that code in them keeps its own lines."""
    if value is None:
        return _NOT_HELD
    if isinstance(value, dict) and value:
        return "\n".join(f"{key}: {_plain(each)}" for key, each in value.items())
    return _plain(value)


def _plain(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=2, default=str)
