"""Marks that tell the manager what a message is. They are removed before it is sent."""

from collections.abc import Mapping
from typing import Any

MARK = "ctxrot_mark"
PINNED, RESULT = "pinned", "result"
# DSPy's adapters write these two in the user's role: a demo, and how the model is to answer.
EXAMPLE, REMINDER = "example", "reminder"


def pinned(message: Any) -> dict[str, Any]:
    """A copy of the message that no policy drops or cuts. A call stays with its results."""
    return {**as_dict(message), MARK: PINNED}


def as_result(message: Any) -> dict[str, Any]:
    """A copy of a user message that a policy treats as a tool's result, and so may cut or drop."""
    return {**as_dict(message), MARK: RESULT}


def without_mark(message: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key != MARK}


def as_dict(value: Any) -> Any:
    """An SDK's object as the dict that its API takes. Anything else is returned as it is."""
    if not hasattr(value, "model_dump"):
        return dict(value) if isinstance(value, Mapping) and not isinstance(value, dict) else value
    # The SDKs name the fields that they add to a parsed reply and that the API would refuse.
    own = getattr(value, "__api_exclude__", None)
    plain = value.model_dump(exclude_none=True, by_alias=True, exclude=own)
    if isinstance(content := getattr(value, "content", None), list):
        plain["content"] = [as_dict(part) for part in content]
    return plain
