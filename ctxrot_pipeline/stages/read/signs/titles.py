"""What a session was about, in a line."""

import re
from collections.abc import Sequence

from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.read.signs.turns import Signs
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session

# More than a report shows, since the user's own patterns have yet to see it.
_KEPT = 200
_REDACTOR = Redactor()
# Tags, DSPy's field headings, and the marks of a Markdown heading.
_MARKUP = re.compile(r"</?[a-z][\w-]*>|\[\[ ## \w+ ## \]\]|^#+ ", re.MULTILINE)
# Codex's editor extension puts the open files first.
_BEFORE_THE_REQUEST = "## My request for Codex:"
_AFTER_DSPY_INPUTS = "\n\nRespond with "


def title_of(session: Session, signs: Sequence[Signs]) -> str | None:
    """The trace's own title, or else the first request. It is redacted before it is cut."""
    text = session.title or _first_request(session, signs)
    return " ".join(_MARKUP.sub(" ", _REDACTOR.start(text, _KEPT)).split()) or None


def _first_request(session: Session, signs: Sequence[Signs]) -> str:
    said = [
        (sign.is_turn, message.text)
        for message, sign in zip(session.messages, signs, strict=True)
        if sign.part == "user" and message.thread == MAIN_THREAD and message.text
    ]
    text = next((text for is_turn, text in said if is_turn), said[0][1] if said else "")
    text = text.rpartition(_BEFORE_THE_REQUEST)[2]
    return text.partition(_AFTER_DSPY_INPUTS)[0] if session.dspy else text
