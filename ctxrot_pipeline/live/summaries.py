"""What the function that writes a summary is asked."""

import logging
import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace

from ctxrot_pipeline.live import forms, texts
from ctxrot_pipeline.live.texts import MessageDict
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.context import SummaryWanted
from ctxrot_pipeline.policies.credentials import VARIABLE

logger = logging.getLogger("ctxrot_pipeline.live")


@dataclass(frozen=True)
class SummaryRequest:
    """Send `messages` to a model, and return its reply. The rest is the policy's, if any."""

    messages: list[MessageDict]
    max_tokens: int
    model: str | None = None
    api_base: str | None = None
    api_key: str | None = field(default=None, repr=False)

    def as_text(self) -> str:
        """The request as one text, for a model that takes a single prompt."""
        return "\n\n".join(
            f"{message['role']}: {texts.whole_text(message)}"
            for message in forms.unfolded(self.messages)
        )


def of_history(messages: list[MessageDict], wanted: SummaryWanted) -> SummaryRequest:
    asked = [*forms.folded(deepcopy(messages)), _user(notices.SUMMARY_REQUEST)]
    return SummaryRequest(asked, wanted.max_tokens, wanted.model)


def of_transcript(
    spoken: Iterable[tuple[str, MessageDict]], wanted: SummaryWanted
) -> SummaryRequest:
    limit = wanted.result_characters
    lines = (
        f"{role}: {texts.whole_text(message)[: limit if role == 'tool' else None]}"
        for role, message in spoken
    )
    asked = [_user("\n\n".join([*lines, notices.SUMMARY_REQUEST]))]
    return SummaryRequest(asked, wanted.max_tokens, wanted.model)


def addressed(request: SummaryRequest, policy: Policy, written_key: str | None) -> SummaryRequest:
    """With the policy's address and key. The environment is read only now."""

    def value_of(name: str) -> str | None:
        if name not in os.environ:
            logger.warning("The policy names the variable %s, which is not set.", name)
        return os.environ.get(name)

    address = getattr(policy, "summary_api_base", None) or None
    variable = getattr(policy, "summary_key_variable", None)
    return replace(
        request,
        api_base=address and VARIABLE.sub(lambda found: value_of(found[1]) or found[0], address),
        api_key=value_of(variable) if variable else written_key,
    )


def _user(text: str) -> MessageDict:
    return {"role": "user", "content": text}
