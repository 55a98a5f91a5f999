"""The text of a step that repetition is scored on: what the model emitted, without scaffolding."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from ctxrot_pipeline.traces.model import Step, ToolCall

_MARKER = re.compile(r"\[\[\s*##\s*\w+\s*##\s*\]\]")
_OPENING_TAG = re.compile(r"^[ \t]*<(\w+)>", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</(\w+)>")


def native_calls(step: Step, arguments_texts: Iterable[str | None] = ()) -> list[str]:
    """The step's tool calls as text, leaving out those that its own text already holds."""
    text = step.text or ""
    return [
        call.as_text(arguments)
        for call, arguments in zip_longest(step.tool_calls, arguments_texts)
        if not call.in_text and not _holds(text, call)
    ]


def without_scaffolding(text: str, dspy: bool) -> str:
    text, markers = _MARKER.subn("", text) if "##" in text else (text, 0)
    # A reply with markers has no field tags, so any tags in it are content.
    return _without_field_tags(text) if dspy and not markers and "</" in text else text


def _holds(text: str, call: ToolCall) -> bool:
    return call.name in text and all(
        value in text or json.dumps(value, ensure_ascii=False)[1:-1] in text
        for value in _scalars(call.arguments)
    )


def _scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)


def _without_field_tags(text: str) -> str:
    """Only the outermost pairs go: markup inside a field is the model's own."""
    last_closing = {match[1]: match.start() for match in _CLOSING_TAG.finditer(text)}
    pieces, kept_from, position = [], 0, 0
    while opening := _OPENING_TAG.search(text, position):
        position = opening.end()
        if last_closing.get(opening[1], -1) >= position:
            closing = f"</{opening[1]}>"
            end = text.index(closing, position)
            pieces += [text[kept_from : opening.start()], text[position:end]]
            kept_from = position = end + len(closing)
    return " ".join([*pieces, text[kept_from:]])
