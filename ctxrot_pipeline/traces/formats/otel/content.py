"""Finding a model call's prompt and reply among a span's attributes and events."""

import re
from collections import defaultdict
from typing import Any

from ctxrot_pipeline.traces.parsing.fields import first_of
from ctxrot_pipeline.traces.spans.messages import Json, as_text, structured

# OpenLLMetry's indexed attributes, and OpenInference's.
_PROMPT_KEY = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d{1,6})\.(?:message\.)?(.+)")
_REPLY_KEY = re.compile(
    r"(?:gen_ai\.completion|llm\.output_messages)\.(\d{1,6})\.(?:message\.)?(.+)"
)
_CALL_KEY = re.compile(r"tool_calls\.(\d{1,6})\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_WHOLE_PROMPTS = ("gcp.vertex.agent.llm_request", "ai.prompt.messages", "gen_ai.prompt")
_WHOLE_REPLIES = ("gcp.vertex.agent.llm_response", "gen_ai.completion")
_TEXT_KEY = re.compile(r"contents\.\d+\.message_content\.text")


def prompt_of(attributes: Json) -> Any:
    if messages := structured(attributes.get("gen_ai.input.messages")):
        system = structured(attributes.get("gen_ai.system_instructions"))
        return {
            "system": {"parts": system} if isinstance(system, list) else system,
            "messages": messages,
        }
    return _from_indexed(attributes, _PROMPT_KEY, "user") or first_of(attributes, *_WHOLE_PROMPTS)


def reply_of(attributes: Json) -> Any:
    choices = structured(attributes.get("gen_ai.output.messages"))
    if choices := choices or _from_indexed(attributes, _REPLY_KEY, "assistant"):
        return choices[:1] if isinstance(choices, list) else choices
    text, calls = (
        first_of(attributes, f"ai.response.{p}", f"ai.result.{p}") for p in ("text", "toolCalls")
    )
    if text or calls:
        return [text, structured(calls)]
    return first_of(attributes, *_WHOLE_REPLIES)


def of_events(events: list[tuple[str, Json]]) -> Json:
    """What the conventions once put into events, as the attributes that now hold it."""
    attributes: Json = {}
    prompt, choices = [], []
    for name, event in events:
        body = structured(first_of(event, "gen_ai.event.content", "event.body", "body"))
        body = body if isinstance(body, dict) else event
        if role := _MESSAGE_EVENT.fullmatch(name):
            content, calls = (structured(body.get(key)) for key in ("content", "tool_calls"))
            content = content if isinstance(content, list) else body.get("content")
            prompt.append(
                {
                    "role": role[1],
                    "content": content,
                    "tool_calls": calls,
                    "tool_call_id": body.get("id"),
                }
            )
        elif name == "gen_ai.choice":
            choices.append(structured(body.get("message", body)))
        elif name.startswith("gen_ai."):
            attributes |= event
        elif name == "exception":
            attributes["exception.message"] = event.get("exception.message")
    listed = {
        "gen_ai.input.messages": prompt,
        "gen_ai.output.messages": [{"choices": choices}] if choices else [],
    }
    return attributes | {key: value for key, value in listed.items() if value}


def _from_indexed(attributes: Json, pattern: re.Pattern[str], default_role: str) -> list[Json]:
    fields: dict[int, Json] = defaultdict(dict)
    for key, value in attributes.items():
        if match := pattern.fullmatch(key):
            fields[int(match[1])][match[2]] = value
    messages = []
    for _, flat in sorted(fields.items()):
        calls: dict[int, Json] = defaultdict(dict)
        for key, value in flat.items():
            if match := _CALL_KEY.fullmatch(key):
                calls[int(match[1])][match[2]] = value
        texts = [str(value) for key, value in flat.items() if _TEXT_KEY.fullmatch(key)]
        messages.append(
            {
                "role": flat.get("role", default_role),
                "content": as_text(flat.get("content")) or "\n".join(texts) or None,
                "tool_call_id": flat.get("tool_call_id"),
                "tool_calls": [call for _, call in sorted(calls.items())],
            }
        )
    return messages
