"""Noticing that a format has changed: something that we don't read holds what we would count.

Agents add bookkeeping every month, so being unknown is not enough for a warning.
"""

import re
from collections.abc import Set as AbstractSet
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity, describe
from ctxrot_pipeline.traces.parsing.fields import Fields

_TOKEN_COUNT = re.compile(
    r"(?:input|output|prompt|completion|candidates|cache_?(?:read|write|creation)(?:_?input)?)"
    r"_?token(?:s|_?count)",
    re.IGNORECASE,
)
_USAGE_KEYS = ("usage", "tokens")
_TOOL_NAMES = frozenset({"name", "tool", "toolName", "tool_name"})
_TOOL_ARGUMENTS = frozenset({"arguments", "args", "input"})
_CALL_IDS = frozenset({"call_id", "callID", "callId", "toolCallId", "tool_call_id", "tool_use_id"})
_TOOL_OUTPUTS = frozenset({"output", "result", "content"})
_TEXT_KEYS = frozenset({"content", "text", "parts"})
_MAY_HOLD_SOMETHING = frozenset({dict, list, int})
_DEEPEST, _MOST_ELEMENTS = 5, 20


def warn_of_unknown_record(record: Fields, kind: Any, *, is_sent: bool = False) -> None:
    """`is_sent` says that it lies among what the model reads, so that any text in it counts."""
    held = _what_is_in(record.value, is_sent)
    if held:
        _warn(record, f"A record of the unknown type {describe(kind)}", held)


def warn_of_unknown_fields(record: Fields, known: AbstractSet[str]) -> None:
    """`known` must name the fields that are read. Naming other common ones saves time."""
    if type(record.value) is not dict:
        return
    for key in sorted(record.value.keys() - known):
        value = record.value[key]
        if type(value) in _MAY_HOLD_SOMETHING and (held := _what_is_in({key: value}, False)):
            _warn(record.holding(value, key), f"The unknown field {describe(key)}", held)


def _warn(place: Fields, subject: str, held: str) -> None:
    message = f"{subject} holds {held}, which no figure includes."
    place.note(
        Code.UNKNOWN_USAGE if held == "usage" else Code.UNKNOWN_RECORD, message, Severity.WARNING
    )


def _what_is_in(value: Any, is_sent: bool, depth: int = 0) -> str | None:
    if depth > _DEEPEST or not isinstance(value, dict | list):
        return None
    if isinstance(value, dict):
        if any(_is_usage(key, each) for key, each in value.items()):
            return "usage"
        keys = {key for key, each in value.items() if each}
        if (keys & _TOOL_NAMES and keys & _TOOL_ARGUMENTS) or (
            keys & _CALL_IDS and keys & (_TOOL_ARGUMENTS | _TOOL_OUTPUTS)
        ):
            return "tool calls"
        if keys & _TEXT_KEYS and (is_sent or "role" in keys):
            return "text for the model"
    inner = value.values() if isinstance(value, dict) else value[:_MOST_ELEMENTS]
    return next(filter(None, (_what_is_in(each, is_sent, depth + 1) for each in inner)), None)


def _is_usage(key: str, value: Any) -> bool:
    if key in _USAGE_KEYS and isinstance(value, dict):
        return any(_is_count(value.get(side)) for side in ("input", "output"))
    return _is_count(value) and bool(_TOKEN_COUNT.fullmatch(key))


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and value > 0
