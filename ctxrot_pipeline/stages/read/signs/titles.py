"""What a session was about, in a line."""

import re
from collections.abc import Sequence

from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.read.signs.messages import Signs, message_signs
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.traces.dspy_fields import inputs_in
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session, is_conversation

# More than a report shows, since the user's own patterns have yet to see it.
_KEPT = 200
_REDACTOR = Redactor()
# Tags, DSPy's field headings, and the marks of a Markdown heading.
_MARKUP = re.compile(r"</?[a-z][\w-]*>|\[\[ ## \w+ ## \]\]|^#+ ", re.MULTILINE)
_PLAN = "Implement the following plan:"


def title_of(session: Session, signs: Sequence[Signs]) -> str | None:
    """The trace's own title, or else the first request. It is redacted before it is cut."""
    text = session.title or _first_request(session, signs)
    return " ".join(_MARKUP.sub(" ", _REDACTOR.start(text, _KEPT)).split()) or None


def task_of(session: Session, wording: Wording) -> str | None:
    """The whole first request, or else the trace's title. It is not redacted."""
    request = _first_request(session, list(message_signs(session, wording)))
    return (_MARKUP.sub("", request) if session.dspy else request).strip() or session.title


def _first_request(session: Session, signs: Sequence[Signs]) -> str:
    said = [
        # Only the main thread has turns, but a program's first request may be a planner's.
        (
            sign.words if message.thread == MAIN_THREAD or session.dspy else message.text,
            message.text,
        )
        for message, sign in zip(session.messages, signs, strict=True)
        if sign.part == "user" and is_conversation(message.thread) and message.text
    ]
    # A plan that opens a session says more than the "commit" that is typed after it.
    requests = (text.removeprefix(_PLAN) if text.startswith(_PLAN) else own for own, text in said)
    text = next(filter(None, requests), said[0][1] if said else "")
    return inputs_in(text) if session.dspy else text
