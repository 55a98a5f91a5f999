"""Taking one chat message apart into text, tool calls and tool results."""

import base64
import io
from contextlib import suppress
from typing import Any

import msgspec
import xxhash

from ctxrot_pipeline.core.problems import Code
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.traces.model import Image, Images, Role, ToolCall
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
_IMAGE_PARTS = ("image", "image_url", "input_image", "computer_screenshot")
# The Responses API's items, which carry a type in place of a role.
CALL_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "computer_call")
RESULT_ITEMS = tuple(f"{kind}_output" for kind in CALL_ITEMS)
_UNSEEN_ITEMS = ("reasoning", "web_search_call", "file_search_call", "item_reference", "compaction")
_CALL_PARTS = ("tool_use", "server_tool_use", "tool_call", "toolCall", *CALL_ITEMS)
# What tools on the provider's server did is in the call's usage, and in no message.
_UNREAD_PARTS = ("_tool_result", "mcp_tool_use", "_call", "document")
# A JPEG's size may come after a thumbnail and a colour profile.
_HEADER_BASE64 = 1 << 18


class ToolResult(msgspec.Struct):
    call_id: str | None
    text: str | None
    error: bool | None = None
    images: Images = ()


class ChatMessage(msgspec.Struct):
    role: Role
    text: str | None = None
    tool_calls: list[ToolCall] = msgspec.field(default_factory=list)
    results: list[ToolResult] = msgspec.field(default_factory=list)
    images: Images = ()

    def as_text(self) -> str:
        """The text and the tool calls, as a model reads them again."""
        return "\n".join(filter(None, [self.text, *(call.as_text() for call in self.tool_calls)]))


def is_message(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("role"), str)
        and value["role"].lower() in ROLES
        and ("content" in value or "tool_calls" in value)
    )


def parse_message(message: Fields) -> ChatMessage | None:
    """None for hidden reasoning and, with a problem, for a role that no conversation has."""
    if message.raw("object") == "response":
        return parse_content("assistant", message, "output")
    kind = message.raw("type")
    if kind in CALL_ITEMS:
        return ChatMessage("assistant", tool_calls=[_tool_call(message)])
    if kind in _UNSEEN_ITEMS:
        return None
    if kind in RESULT_ITEMS:
        if isinstance(single := message.raw("output"), str):
            return ChatMessage("tool", results=[ToolResult(message.name("call_id"), single)])
        if isinstance(single, dict):
            single = single.get("content") or [single]
        output = parse_content("tool", message.holding({"output": single}), "output")
        result = ToolResult(message.name("call_id"), output.text, images=output.images)
        return ChatMessage("tool", results=[result])
    name = message.raw("role")
    role = ROLES.get(name.lower()) if isinstance(name, str) else None
    if role is None:
        message.reject("role", "system, user, assistant or tool", Code.INVALID_VALUE)
        return None
    if role == "tool" and isinstance(message.raw("content"), dict):
        parsed = ChatMessage(role, ToolCall("", arguments=message.raw("content")).arguments_text())
    else:
        parsed = parse_content(role, message)
    parsed.tool_calls += map(_tool_call, message.children("tool_calls"))
    if message.raw("function_call"):
        parsed.tool_calls.append(_tool_call(message.child("function_call")))
    # OpenInference keeps Anthropic's role for a result, which is the user's.
    if not parsed.results and (role == "tool" or (role == "user" and message.raw("tool_call_id"))):
        call_id = message.name("tool_call_id")
        parsed.results.append(
            ToolResult(call_id, parsed.text, message.flag("is_error"), parsed.images)
        )
        parsed.text = None
    return parsed


def parse_content(role: Role, holder: Fields, key: str = "content") -> ChatMessage:
    """A string, or a list of content blocks."""
    content = holder.raw(key)
    if not isinstance(content, list):
        return ChatMessage(role, holder.text(key))
    if not content or (type(content[0]) is str and set(map(type, content)) == {str}):
        return ChatMessage(role, "\n".join(content))
    parsed, texts = ChatMessage(role), []
    for part in holder.children(key):
        kind = part.raw("type")
        if kind in _CALL_PARTS:
            parsed.tool_calls.append(_tool_call(part))
        elif kind == "tool_result":
            inner, failed = parse_content("tool", part), bool(part.flag("is_error"))
            call_id = part.name("tool_use_id", "id")
            parsed.results.append(ToolResult(call_id, inner.text, failed, inner.images))
        elif kind in _IMAGE_PARTS:
            parsed.images += (_image(part.value),)
        elif kind == "message":
            texts.append(parse_content(parsed.role, part).text)
        elif kind not in ("thinking", "reasoning"):
            texts.append(part.text("text"))
            if texts[-1] is None and not str(kind).endswith(_UNREAD_PARTS):
                warn_of_unknown_record(part, kind)
    known = [text for text in texts if text is not None]
    parsed.text = "\n".join(known) if known or parsed.images else None
    return parsed


def images_in(files: Any) -> Images:
    """The images among files that each have a `mime` type and a `url`."""
    if not isinstance(files, list):
        return ()
    listed = (each for each in files if isinstance(each, dict))
    return tuple(_image(each) for each in listed if str(each.get("mime")).startswith("image/"))


def _image(part: dict[str, Any]) -> Image:
    holder = part.get("source") or part.get("image_url") or part
    data = (
        (holder.get("data") or holder.get("url") or holder.get("uri"))
        if isinstance(holder, dict)
        else holder
    )
    image = Image(
        digest=xxhash.xxh32_intdigest(str(data or holder).encode()),
        low_detail=int("low" in (part.get("detail"), first_of(holder, "detail"))),
    )
    if not isinstance(data, str) or "://" in data[:16]:
        return image
    data = data[data.find(",", 0, 100) + 1 :]
    # Only now, since it loads an HTTP client and an XML parser.
    import imagesize

    with suppress(Exception):
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data[:_HEADER_BASE64])))
        image = image._replace(width=max(width, 0), height=max(height, 0))
    return image._replace(base64_length=len(data))


def _tool_call(call: Fields) -> ToolCall:
    wrapper = "custom" if call.raw("function") is None else "function"
    function = call if call.raw(wrapper) is None else call.child(wrapper)
    arguments = first_of(function.value, "arguments", "input", "args", "action")
    is_built_in = call.raw("type") in ("local_shell_call", "computer_call")
    name = call.raw("type").removesuffix("_call") if is_built_in else function.name("name")
    if name is None and function.raw("name") in (None, ""):
        function.reject("name", "the tool's name", Code.MISSING_FIELD)
    return ToolCall(
        name or "unknown",
        call.name("call_id", "id"),
        parse_embedded(arguments) if isinstance(arguments, str) else arguments,
    )
