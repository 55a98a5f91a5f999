"""What a ctxrot store and both of its exports have in common: DSPy's prompts and tool calls."""

from collections.abc import Iterable
from typing import Any

from ctxrot_pipeline.traces.dspy_fields import has_written_calls, results_in, trajectory_in
from ctxrot_pipeline.traces.model import Images, Role, ToolCall
from ctxrot_pipeline.traces.parsing.chat_content import parse_message
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import PromptMessages

# Which form of a session wins when the input holds several. A chat is the original of its exports.
OPENTRACES_RANK, NATIVE_RANK, STORE_RANK, ORIGINAL_RANK = range(4)


def sub_query_thread(number: int) -> str:
    """A sub-query sees only its own prompt, so each is a thread by itself."""
    return f"sub-query-{number}"


def adapt_tool_call(call: ToolCall, completion: str | None, mode: str | None) -> None:
    if isinstance(call.arguments, dict) and call.arguments.keys() == {"kwargs"}:
        call.arguments = call.arguments["kwargs"]
    call.in_text = mode == "rlm" or has_written_calls(completion or "")


def prompt_parts(messages: Any, owner: Fields) -> PromptMessages | None:
    """A recorded prompt as the pieces that come and go from one call to the next."""
    if not isinstance(messages, list):
        return None
    if not messages:
        return []
    parts: list[tuple[Role, str, Images]] = []
    # A prompt is free-form and only sizes the context, so its oddities are nobody's error.
    elements = list(Fields(messages, owner.location, []).elements())
    for message in elements:
        if parsed := parse_message(message):
            parts += [("tool", result.text or "", result.images) for result in parsed.results]
            calls = [call.as_text() for call in parsed.tool_calls]
            text = "\n".join(filter(None, [parsed.text, *calls]))
            pieces = _pieces(parsed.role, text, is_last=message is elements[-1])
            parts += ((role, piece, ()) for role, piece in pieces if text)
            if parsed.images and not parsed.results:
                parts.append((parsed.role, "", parsed.images))
    return parts


def _pieces(role: Role, text: str, is_last: bool) -> Iterable[tuple[Role, str]]:
    if role == "user" and (results := results_in(text)):
        return [("tool", result) for result in results]
    # A trajectory in an earlier message is a demo's, and no work of this run.
    if role == "user" and is_last and (trajectory := trajectory_in(text)):
        return trajectory.pieces()
    return [(role, text)]
