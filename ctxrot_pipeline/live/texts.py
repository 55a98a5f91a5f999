"""Measuring and cutting the text of chat messages."""

import json
from contextlib import suppress
from typing import Any

from ctxrot_pipeline.live.marks import MARK
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.context import Cut
from ctxrot_pipeline.traces.model import ToolCall

MessageDict = dict[str, Any]

# On a message that was made from another form: how it goes back, or the items that it stands for.
FORM, ITEMS = "ctxrot_form", "ctxrot_items"

_CACHE_MARKER = "cache_control"
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_IMAGE_PARTS = ("image", "image_url", "input_image")


def content_parts(message: MessageDict) -> list[Any]:
    content = message.get("content")
    if isinstance(content, list):
        return content
    return [] if content is None else [content]


def blocks_of(message: MessageDict, types: tuple[str, ...]) -> list[MessageDict]:
    return [p for p in content_parts(message) if isinstance(p, dict) and p.get("type") in types]


def is_text(part: Any) -> bool:
    return not isinstance(part, dict) or "text" in part or "type" not in part


def text_of(message: MessageDict) -> str:
    texts = (
        part.get("text", part) if isinstance(part, dict) else part
        for part in filter(is_text, content_parts(message))
    )
    return "\n".join(
        text if isinstance(text, str) else json.dumps(text, default=str) for text in texts
    )


def image_count(message: MessageDict) -> int:
    return len(blocks_of(message, _IMAGE_PARTS))


def calls_of(message: MessageDict) -> list[ToolCall]:
    functions = [call.get("function") or call for call in message.get("tool_calls") or ()]
    functions += filter(None, [message.get("function_call")])
    functions += (
        {"name": block.get("name"), "arguments": block.get("input")}
        for block in blocks_of(message, _CALL_BLOCKS)
    )
    return [
        ToolCall(str(each.get("name")), arguments=_parsed(each.get("arguments")))
        for each in functions
    ]


def whole_text(message: MessageDict) -> str:
    """The text and the tool calls, written out as the replay measures them."""
    return "\n".join(
        filter(None, [text_of(message), *(call.as_text() for call in calls_of(message))])
    )


def size_of(message: MessageDict) -> int:
    """The characters that the model reads, including thinking and documents."""
    others = (part for part in content_parts(message) if not is_text(part))
    return len(whole_text(message)) + sum(map(_characters_within, others))


def _characters_within(part: Any) -> int:
    if isinstance(part, list):
        return sum(map(_characters_within, part))
    if not isinstance(part, dict):
        return len(part) if isinstance(part, str) else 0
    # Encoded data says little about its tokens.
    data = part.get("data") if part.get("type") == "text" else None
    keys = ("text", "thinking", "content", "source", "stdout")
    return _characters_within([data, *map(part.get, keys)])


def say_the_same(one: MessageDict, other: MessageDict) -> bool:
    """Ignores our marks, and the cache marker, which loops move from message to message."""
    return one == other or _unmarked(one) == _unmarked(other)


def with_text(message: MessageDict, text: str, keep_media: bool) -> MessageDict:
    parts = content_parts(message)
    # A reply's other parts are its calls and thinking, which results and signatures refer to.
    keep_media |= message["role"] == "assistant"
    media = [part for part in parts if keep_media and not is_text(part)]
    marks = [
        part[_CACHE_MARKER] for part in parts if isinstance(part, dict) and _CACHE_MARKER in part
    ]
    marker = {_CACHE_MARKER: marks[-1]} if marks else {}
    is_responses = blocks_of(message, ("input_text", "input_image", "input_file"))
    first = {"type": "input_text" if is_responses else "text", "text": text, **marker}
    return {**message, "content": [first, *media] if media or marker else text}


def _unmarked(message: MessageDict) -> MessageDict:
    def plain(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        return part.get("text", {**part, _CACHE_MARKER: None})

    ignored = dict.fromkeys((_CACHE_MARKER, FORM, MARK))
    return {**message, **ignored, "content": [*map(plain, content_parts(message))]}


def cut_text(text: str, cut: Cut, characters: int) -> str:
    if cut is Cut.ALL:
        return notices.CLEARED
    if cut is Cut.MIDDLE:
        kept = notices.kept_at_each_end(characters)
        return text[:kept] + notices.MIDDLE_CUT + text[len(text) - kept :]
    room = notices.kept_at_the_start(characters)
    if isinstance(items := _parsed(text), list) and (shown := _items_that_fit(items, room)):
        notice = notices.END_CUT.format(shown=len(shown), total=len(items), unit="items")
        return f"[{', '.join(shown)}]{notice}"
    return text[:room] + notices.END_CUT.format(shown=room, total=len(text), unit="characters")


def _items_that_fit(items: list[Any], room: int) -> list[str]:
    shown = []
    for item in items:
        text = json.dumps(item, ensure_ascii=False)
        if (room := room - len(text) - 2) < 0:
            break
        shown.append(text)
    return shown


def _parsed(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
