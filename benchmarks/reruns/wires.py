"""A reply as the events of each model API."""

import json
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    # Text, for a tool that takes a script or a patch.
    arguments: Json | str
    namespace: str | None = None


@dataclass(frozen=True)
class Counts:
    # These two include the two below.
    context_tokens: int
    output_tokens: int
    cache_read_tokens: int
    reasoning_tokens: int
    asks_for_an_hour: bool

    @property
    def total_tokens(self) -> int:
        return self.context_tokens + self.output_tokens


@dataclass(frozen=True)
class Reply:
    number: int
    model: str
    content: Tool | str
    counts: Counts
    streams: bool


def responses(reply: Reply) -> list[Json]:
    content, counts = reply.content, reply.counts
    item: Json
    if isinstance(content, str):
        text = [{"type": "output_text", "text": content}]
        item = {"type": "message", "role": "assistant", "content": text}
    else:
        item = {"call_id": f"call_{reply.number}", "name": content.name}
        if isinstance(content.arguments, str):
            item |= {"type": "custom_tool_call", "input": content.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(content.arguments)}
        if content.namespace:
            item["namespace"] = content.namespace
    usage = {
        "input_tokens": counts.context_tokens,
        "input_tokens_details": {"cached_tokens": counts.cache_read_tokens},
        "output_tokens": counts.output_tokens,
        "output_tokens_details": {"reasoning_tokens": counts.reasoning_tokens},
        "total_tokens": counts.total_tokens,
    }
    response = {"id": f"resp_{reply.number}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def gemini(reply: Reply) -> list[Json]:
    content, counts = reply.content, reply.counts
    part: Json
    if isinstance(content, str):
        part = {"text": content}
    else:
        part = {"functionCall": {"name": content.name, "args": content.arguments}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {
        "promptTokenCount": counts.context_tokens,
        "cachedContentTokenCount": counts.cache_read_tokens,
        "candidatesTokenCount": counts.output_tokens - counts.reasoning_tokens,
        "thoughtsTokenCount": counts.reasoning_tokens,
        "totalTokenCount": counts.total_tokens,
    }
    return [{"candidates": [candidate], "usageMetadata": usage}]


def chat(reply: Reply) -> list[Json]:
    content, counts = reply.content, reply.counts
    message: Json = {"role": "assistant"}
    if isinstance(content, str):
        message["content"] = content
    else:
        function = {"name": content.name, "arguments": json.dumps(content.arguments)}
        call = {"index": 0, "id": f"call_{reply.number}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    choice = {
        "index": 0,
        "delta" if reply.streams else "message": message,
        "finish_reason": "stop" if isinstance(content, str) else "tool_calls",
    }
    usage = {
        "prompt_tokens": counts.context_tokens,
        "prompt_tokens_details": {"cached_tokens": counts.cache_read_tokens},
        "completion_tokens": counts.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": counts.reasoning_tokens},
        "total_tokens": counts.total_tokens,
    }
    head = {"id": f"chat_{reply.number}", "model": reply.model, "created": 1}
    return [head | {"object": "chat.completion.chunk", "choices": [choice], "usage": usage}]


def messages(reply: Reply) -> list[Json]:
    content, counts = reply.content, reply.counts
    block: Json
    if isinstance(content, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": content}
    else:
        block = {
            "type": "tool_use",
            "id": f"toolu_{reply.number}",
            "name": content.name,
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(content.arguments)}
    written = counts.context_tokens - counts.cache_read_tokens
    for_an_hour = written if counts.asks_for_an_hour else 0
    usage = {
        "input_tokens": 0,
        "cache_read_input_tokens": counts.cache_read_tokens,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": written - for_an_hour,
            "ephemeral_1h_input_tokens": for_an_hour,
        },
        "output_tokens": 1,
    }
    head = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant"}
    start = head | {"model": reply.model, "content": [], "usage": usage}
    end = {"stop_reason": "end_turn" if isinstance(content, str) else "tool_use"}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": counts.output_tokens}},
        {"type": "message_stop"},
    ]


WIRES = {each.__name__: each for each in (responses, gemini, chat, messages)}
