"""DSPy's prompts as chat messages, and back. What stays unedited goes back as it came."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctxrot_pipeline.live.marks import EXAMPLE, MARK, REMINDER, without_mark
from ctxrot_pipeline.live.texts import MessageDict, text_of
from ctxrot_pipeline.traces import dspy_fields as fields

_ORIGINAL, _FIELD, _PLACE = "dspy_original", "dspy_field", "dspy_place"
_INCOMPLETE_DEMO = "This is an example of the task"
# The inputs that ReAct adds to each of its calls.
_REACT_FIELDS = {"tools", "turn_budget"}
_NO_TURNS_LEFT = "No turns remain. Call `submit`"
_STEP_FIELDS = {"history", "trajectory"}
# Private-use characters, each of which stands in the text for one image or other attachment.
_FIRST_PLACEHOLDER = 0xF0000
_PLACEHOLDER = re.compile("([\U000f0000-\U000ffffd])")
_REMINDER_START = re.compile(r"\n\n(?:Respond with .*\Z|Output format \()")


def request_messages(request: Any) -> list[MessageDict]:
    """The messages of a `dspy.lm15.Request`, as chat messages."""
    system = request.system if isinstance(request.system, str | None) else _text(request.system)
    messages: list[MessageDict] = (
        [{"role": "system", "content": system, _ORIGINAL: None}] if system else []
    )
    for index, message in enumerate(request.messages, start=1):
        if message.role == "tool":
            messages += (
                {"role": "tool", "content": _content(part.content), _ORIGINAL: part}
                for part in message.parts
            )
        elif message.role == "user":
            messages += _user_messages(message, index == len(request.messages))
        else:
            calls = [
                {"name": p.name, "arguments": p.input}
                for p in message.parts
                if p.type == "tool_call"
            ]
            content = _content(message.parts)
            messages.append(
                {"role": message.role, "content": content, "tool_calls": calls, _ORIGINAL: message}
            )
    return messages


def _user_messages(message: Any, is_last: bool) -> Iterator[MessageDict]:
    text, content = _text(message.parts), _content(message.parts)
    results = fields.results_in(text)
    if results and len(message.parts) == 1:
        for place, result in enumerate(results):
            yield {"role": "tool", "content": result, _ORIGINAL: message, _PLACE: place}
    elif results or fields.is_field(text, "repl_output"):
        yield {"role": "tool", "content": content, _ORIGINAL: message}
    else:
        yield {"role": "user", "content": content, _ORIGINAL: message, **_mark_of(text, is_last)}


def _mark_of(text: str, is_last: bool) -> MessageDict:
    inputs, *reminder = _REMINDER_START.split(text, maxsplit=1)
    names = set(fields.field_names(inputs))
    if "turn_budget" in names and names <= _REACT_FIELDS:
        return {MARK: REMINDER}
    # A demo holds its steps in a field, and has no reminder of the answer's form after them.
    is_demo = text.startswith(_INCOMPLETE_DEMO) or (names & _STEP_FIELDS and not reminder)
    return {MARK: EXAMPLE} if is_demo and not is_last else {}


def asks_for_the_answer(messages: list[MessageDict]) -> bool:
    """Whether this is the call with which a ReAct ends, once it may use no more tools."""
    if any(message.get(_PLACE) == "step" for message in messages):
        return not fields.is_react(text_of(messages[0]))
    return messages[-1]["role"] == "user" and _NO_TURNS_LEFT in text_of(messages[-1])


def with_messages(request: Any, managed: list[MessageDict], lm15: Any) -> Any:
    def parts(message: MessageDict, original: tuple[Any, ...]) -> tuple[Any, ...]:
        if message["content"] == _content(original):
            return original
        others = (
            [] if isinstance(message["content"], str) else [p for p in original if p.type != "text"]
        )
        return (lm15.TextPart(text_of(message)), *others)

    def is_native_result(message: MessageDict) -> bool:
        return message["role"] == "tool" and not isinstance(message[_ORIGINAL], lm15.Message)

    rebuilt = []
    for is_result, group in groupby(_written_results_joined(managed), is_native_result):
        if is_result:
            results = (replace(m[_ORIGINAL], content=parts(m, m[_ORIGINAL].content)) for m in group)
            rebuilt.append(lm15.Message("tool", tuple(results)))
            continue
        for message in group:
            if _ORIGINAL not in message:
                role = "developer" if message["role"] == "system" else message["role"]
                rebuilt.append(lm15.Message(role, (lm15.TextPart(message["content"]),)))
            elif original := message[_ORIGINAL]:
                rebuilt.append(replace(original, parts=parts(message, original.parts)))
    return replace(request, messages=tuple(rebuilt))


def _written_results_joined(managed: list[MessageDict]) -> Iterator[MessageDict]:
    """Joins the results of each step into one message again. They stay or go together."""
    for index, message in enumerate(managed):
        if _PLACE not in message:
            yield message
        elif message[_PLACE] == 0:
            text = _text(message[_ORIGINAL].parts)
            given = fields.results_in(text) or []
            now = [text_of(each) for each in managed[index : index + len(given)]]
            yield {**message, "content": text if now == given else fields.with_results(text, now)}


def unfolded(messages: list[MessageDict]) -> list[MessageDict]:
    """Before DSPy 3.5, a ReAct agent's history lies in the fields of its last message."""
    whole, media = _with_placeholders(messages[-1].get("content"))
    if (trajectory := fields.trajectory_in(whole)) is None:
        return messages

    def content(text: str) -> Any:
        own = [media[each] for each in _PLACEHOLDER.findall(text) if each in media]
        return [{"type": "text", "text": text}, *own] if own else text

    result = [
        {**each, **_mark_of(text_of(each), False)} if each["role"] == "user" else each
        for each in messages[:-1]
    ]
    result += ({"role": "user", "content": content(t), _PLACE: "input"} for t in trajectory.inputs)
    for role, text in trajectory.steps:
        # An observation keeps its field's name when its text is cut.
        before, value, after = fields.opened(text) if role == "tool" else ("", text, "")
        result.append(
            {"role": role, "content": content(value), _PLACE: "step", _FIELD: (before, after)}
        )
    if closing := trajectory.closing:
        result.append({"role": "user", "content": closing, _PLACE: "closing", MARK: REMINDER})
    return result


def folded(managed: list[MessageDict], given: list[MessageDict]) -> list[MessageDict]:
    whole, media = _with_placeholders(given[-1].get("content"))
    if (trajectory := fields.trajectory_in(whole)) is None:
        return managed
    start = next((index for index, each in enumerate(managed) if _PLACE in each), len(managed))
    earlier = list(map(without_mark, managed[:start]))
    # The policy's notices lie among the steps.
    texts: dict[str, list[str]] = {"input": [], "step": [], "closing": []}
    for message in managed[start:]:
        before, after = message.get(_FIELD, ("", ""))
        texts[message.get(_PLACE, "step")].append(before + text_of(message) + after)
    text = "\n\n".join([*texts["input"], trajectory.field(texts["step"]), trajectory.closing])
    return [*earlier, {**given[-1], "content": _with_attachments(text.strip(), media)}]


def _with_placeholders(content: Any) -> tuple[str, dict[str, Any]]:
    """A message's text with a placeholder for each attachment, and the attachments."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "", {}
    text, media = "", dict[str, Any]()
    for part in content:
        if isinstance(part, dict) and part.keys() == {"type", "text"}:
            text += part["text"]
        else:
            media[placeholder := chr(_FIRST_PLACEHOLDER + len(media))] = part
            text += placeholder
    return text, media


def _with_attachments(text: str, media: dict[str, Any]) -> Any:
    if not media:
        return text
    return [
        media.get(each) or {"type": "text", "text": each}
        for each in _PLACEHOLDER.split(text)
        if each
    ]


def _text(parts: Any) -> str:
    return "\n".join(part.text for part in parts if part.type == "text")


def _content(parts: Any) -> Any:
    images = [{"type": "image"} for part in parts if part.type == "image"]
    return [{"type": "text", "text": _text(parts)}, *images] if images else _text(parts)
