"""Anthropic's messages and OpenAI's Responses items as chat messages, and back.

A policy sees one message for each reply and one for each result. What it leaves unedited goes back
as it came.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.live import texts
from ctxrot_pipeline.live.marks import MARK, as_dict, without_mark
from ctxrot_pipeline.live.texts import FORM, ITEMS, MessageDict

# What a message was taken from: a result block, the rest of that block's message, or an item.
_BLOCK, _REST, _OUTPUT = "block", "rest", "output"
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_ANTHROPIC_BLOCKS = ("tool_use", "thinking", "redacted_thinking", "server_tool_use")


def unfolded(given: Iterable[Any]) -> list[MessageDict]:
    messages: list[MessageDict] = []
    # The Responses API takes a text as one user message.
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for index, each in enumerate(items):
        message = _checked(each, index)
        mark, message = message.get(MARK), without_mark(message)
        role, kind = message.get("role"), message.get("type")
        is_in_reply = (
            bool(messages) and messages[-1]["role"] == "assistant" and ITEMS in messages[-1]
        )
        if role is None and message["type"].endswith(("_output", "_response")):
            made = [_result(message)]
        elif role is None and kind == "compaction":
            # It stands for all that the provider has compacted, the task included.
            made = [{"role": "system", ITEMS: [message]}]
        elif role is None or (role == "assistant" and (is_in_reply or kind == "message")):
            # Reasoning is valid only beside the items that it led to, so they stay or go as one.
            earlier = messages.pop() if is_in_reply else {}
            made, mark = [reply([*earlier.get(ITEMS, ()), message])], mark or earlier.get(MARK)
        else:
            made = _results_apart(message)
        messages += ({**one, MARK: mark} if mark else one for one in made)
    return messages


def folded(messages: list[MessageDict]) -> list[MessageDict]:
    sent: list[MessageDict] = []
    previous = None
    for message in messages:
        form = message.get(FORM)
        plain = {key: value for key, value in message.items() if key not in (FORM, MARK)}
        if ITEMS in message:
            sent += message[ITEMS]
        elif form == _OUTPUT:
            del plain["role"]
            plain["output"] = plain.pop("content")
            sent.append(plain)
        elif form == _BLOCK:
            del plain["role"]
            if previous != _BLOCK:
                sent.append({"role": "user", "content": []})
            sent[-1]["content"].append(plain)
        elif form == _REST and previous == _BLOCK:
            sent[-1]["content"] += (
                {"type": "text", "text": part} if isinstance(part, str) else part
                for part in texts.content_parts(plain)
            )
        else:
            sent.append(plain)
        previous = form
    return sent


def reply(items: list[MessageDict]) -> MessageDict:
    """The items of one response as one message."""
    calls = [
        {
            "name": item.get("name") or item["type"],
            "arguments": item.get("arguments") or item.get("input") or item.get("action"),
        }
        for item in items
        if item.get("type", "").endswith("_call")
    ]
    text = "\n".join(texts.text_of(item) for item in items if "role" in item)
    return {"role": "assistant", "content": text, "tool_calls": calls, ITEMS: items}


def schemas(tools: Iterable[Any] | None) -> list[MessageDict]:
    """Tools as dicts. They may be the SDKs' objects, or functions that Anthropic's SDK wraps."""
    return [as_dict(tool.to_dict() if hasattr(tool, "to_dict") else tool) for tool in tools or ()]


def is_anthropic(messages: list[MessageDict], tools: Iterable[Mapping[str, Any]]) -> bool:
    return any("input_schema" in tool for tool in tools) or any(
        texts.blocks_of(message, _ANTHROPIC_BLOCKS) for message in messages
    )


def answers_an_earlier_reply(message: MessageDict) -> bool:
    """A tool that Anthropic runs itself may give its result only in the next reply."""
    parts = [part for part in texts.content_parts(message) if isinstance(part, dict)]
    called = {part.get("id") for part in parts}
    return any("tool_use_id" in part and part["tool_use_id"] not in called for part in parts)


def _results_apart(message: MessageDict) -> list[MessageDict]:
    blocks = texts.blocks_of(message, ("tool_result",))
    if not blocks or message["role"] != "user":
        return [message]
    results = [{**block, "role": "tool", FORM: _BLOCK} for block in blocks]
    rest = [part for part in message["content"] if not any(part is block for block in blocks)]
    return [*results, {**message, "content": rest, FORM: _REST}] if rest else results


def _result(item: MessageDict) -> MessageDict:
    if item["type"] in _TEXT_OUTPUTS and "output" in item:
        result = {**item, "role": "tool", FORM: _OUTPUT}
        result["content"] = result.pop("output")
        return result
    # The other results have a fixed structure, in which a notice has no place.
    is_image = item["type"] == "computer_call_output"
    content = [{"type": "image"}] if is_image else json.dumps(item.get("output", ""), default=str)
    return {"role": "tool", "content": content, ITEMS: [item]}


def _checked(given: Any, index: int) -> MessageDict:
    message = as_dict(given)
    if not isinstance(message, dict) or not isinstance(
        message.get("role", message.get("type")), str
    ):
        raise UsageError(f"Message {index} is no message or item: it has no role and no type.")
    if message.get("type") == "message" and "model" in message:
        # A whole response of Anthropic's, which takes only these fields back.
        message = {
            "role": message.get("role", "assistant"),
            "content": message.get("content"),
            MARK: message.get(MARK),
        }
    for key in ("content", "tool_calls"):
        parts = message.get(key)
        if isinstance(parts, list | tuple):
            message = {**message, key: [as_dict(part) for part in parts]}
    return message
