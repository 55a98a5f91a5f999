"""Telling a prompt that is too long from a provider's other refusals."""

import re
from contextlib import suppress
from typing import Any

from ctxrot_pipeline.core.errors import UsageError

_STATUS_NAMES = ("status_code", "status", "code")
# Keys, billing, time, rate and load. Some local servers report an overflow as 500.
_OTHER_STATUSES = frozenset({401, 402, 403, 408, 429, 503, 504, 529})
_OTHER_TYPE = re.compile(r"RateLimit|Throttl|TooManyRequests|ResourceExhausted|Quota|Billing")
_OVERFLOW_CODE = re.compile(r"context_(?:length|window)_exceeded|exceed_context_size")
# A limit on tokens in a span of time is worded much like one on tokens in a prompt.
_RATE = re.compile(
    r"rate[ _-]?limit|per[ _-](?:sec|min|hour|day)|\b[IO]?TP[MD]\b|quota|throttl"
    r"|too many requests|resource[ _]exhausted|(?:error code|status|http error):? 429",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"context[ _]?(?:length|window|size)[ _]?(?:(?:has been )?exceeded|error|is \d)"
    r"|maximum (?:context|prompt|model) length"
    r"|(?:exceed|longer than).{0,40}context[ _](?:length|window|size|limit)"
    r"|(?:prompt|input) is too long|input token.{0,40}exceed|reduce the length of the messages"
    r"|tokens \+ `max_new_tokens` must be",
    re.IGNORECASE,
)
_STALE_THINKING = re.compile(r"invalid .?signature.? in .?thinking.? block", re.IGNORECASE)


class ContextFullError(UsageError):
    """The messages that no policy may remove don't fit in the model's context."""

    def __str__(self) -> str:
        tokens, limit = self.args
        return (
            "The user's messages, pinned messages, the system prompt and the tools are always "
            f"kept. They come to about {tokens:,} tokens, and {limit}. If tool results come as "
            "user messages, mark each with as_result(), or set results_as_user to a pattern that "
            "they begin with. If old requests may go, set keep_requests to the number to keep, and "
            "mark any that must stay with pinned(). Otherwise shorten them, or use a larger window."
        )


def is_context_overflow(error: Exception) -> bool:
    """Goes by the error's status, then its type and code, and last by its wording."""
    types = " ".join(kind.__name__ for kind in type(error).__mro__)
    if _statuses(error) & _OTHER_STATUSES or _OTHER_TYPE.search(types):
        return False
    text = f"{types} {getattr(error, 'code', '')} {_text(error)}"
    return bool(_OVERFLOW_CODE.search(text) or (_OVERFLOW.search(text) and not _RATE.search(text)))


def is_stale_thinking(error: Exception) -> bool:
    """Anthropic refuses a thinking block that was signed over another history."""
    return bool(_STALE_THINKING.search(_text(error)))


def _statuses(error: Exception) -> set[int]:
    """The HTTP statuses of the error and its cause, under the names that clients give them."""
    holders = [error, getattr(error, "response", None), error.__cause__]
    found = (getattr(each, name, None) for each in holders for name in _STATUS_NAMES)
    return {status for status in found if isinstance(status, int)}


def _text(error: Any) -> str:
    body = ""
    # A streamed response refuses to give a body that was never read.
    with suppress(Exception):
        body = error.response.text
    return f"{error} {body}"
