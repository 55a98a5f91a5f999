"""Keeping a model's signed thinking, and its reasoning items, valid in an edited history."""

import re
from collections.abc import Sequence

from ctxrot_pipeline.live import forms, texts
from ctxrot_pipeline.live.texts import ITEMS, MessageDict
from ctxrot_pipeline.policies import notices

_THINKING = ("thinking", "redacted_thinking")
# Where LiteLLM's chat form holds the same blocks.
_THINKING_FIELD = "thinking_blocks"
_UNBOUND_MODELS = re.compile(r"claude-(?:[a-z]+-)?[34]\b")
_CALLS_WITH_OPTIONAL_ID = ("function_call", "custom_tool_call")


def binds_thinking(model: str | None) -> bool:
    """Claude 3 and 4 want their blocks back after any edit. Later models sign the history too."""
    return not _UNBOUND_MODELS.search(model or "")


def first_edited(messages: Sequence[MessageDict], unedited: Sequence[MessageDict]) -> int:
    """The place of the first edit. From there on, no signature matches the history."""
    pairs = enumerate(zip(messages, unedited, strict=False))
    edits = (index for index, (now, was) in pairs if not texts.say_the_same(now, was))
    return next(edits, len(messages))


def without_thinking(message: MessageDict) -> MessageDict:
    blocks = texts.blocks_of(message, _THINKING)
    if not blocks and not message.get(_THINKING_FIELD):
        return message
    bare = {key: value for key, value in message.items() if key != _THINKING_FIELD}
    if blocks:
        rest = [part for part in message["content"] if part not in blocks]
        # A message may not be empty.
        bare["content"] = rest or notices.THINKING_REMOVED
    return bare


def has_reasoning(message: MessageDict) -> bool:
    return any(item.get("type") == "reasoning" for item in message.get(ITEMS, ()))


def without_item_ids(message: MessageDict) -> MessageDict:
    """OpenAI finds a call's reasoning by the item's `id`, and its result by `call_id`."""
    if message["role"] != "assistant" or ITEMS not in message:
        return message
    return forms.reply(
        [
            {key: value for key, value in item.items() if key != "id"}
            if item.get("type") in _CALLS_WITH_OPTIONAL_ID
            else item
            for item in message[ITEMS]
        ]
    )
