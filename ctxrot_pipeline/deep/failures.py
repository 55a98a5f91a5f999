"""What a failed request means, whichever of DSPy's back ends reported it."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

_OUT_OF_QUOTA = re.compile(
    r"insufficient_quota|exceeded your current quota|credit balance|BillingError", re.IGNORECASE
)
_NO_ANSWER = re.compile(r"Timeout|Transport|Connection")
_NEVER_SENT = re.compile(r"refused|resolve|not known", re.IGNORECASE)


@dataclass(frozen=True)
class Failure:
    message: str
    # Why no request at all can succeed, if so.
    fatal: str | None
    is_transient: bool
    may_be_billed: bool
    is_unreachable: bool
    retry_after: float | None


def failure_of(error: Exception, model: str) -> Failure:
    name = type(error).__name__
    status = getattr(error, "status", None) or getattr(error, "status_code", None) or 0
    said = str(getattr(error, "message", None) or error).strip().partition("\n")[0] or name
    fatal = None
    if status == 402 or _OUT_OF_QUOTA.search(
        f"{name} {getattr(error, 'provider_code', '')} {error}"
    ):
        fatal = f"The quota or credit for {model} is spent."
    elif status in (401, 403) or "NotConfigured" in name or "Auth" in name:
        fatal = f"The API key for {model} is missing or was refused."
    elif status == 404 or "UnsupportedModel" in name:
        fatal = f"The server does not know the model {model}, or the address is wrong."
    has_no_answer = bool(_NO_ANSWER.search(name))
    is_unreachable = has_no_answer and bool(_NEVER_SENT.search(str(error)))
    return Failure(
        said,
        fatal,
        has_no_answer or status in (408, 409, 429) or status >= 500,
        (has_no_answer and not is_unreachable) or not (status or fatal or is_unreachable),
        is_unreachable,
        _retry_after(error),
    )


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or {}
    if (stated := getattr(error, "retry_after", None) or headers.get("retry-after")) is None:
        return None
    with suppress(ValueError):
        return max(0.0, float(stated))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(stated).timestamp() - time.time())
    return None
