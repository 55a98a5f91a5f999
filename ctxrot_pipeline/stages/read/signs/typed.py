"""Telling what a person typed from all else that comes in the user's role."""

import re
from collections import deque

from ctxrot_pipeline.stages.read.signs.failures import error_lines
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session, ToolCall

# Editors and harnesses put their own blocks around a person's words. Their tags have a hyphen or
# an underscore, which pasted HTML seldom has.
_OPENING_TAG = re.compile(r"\s*+<([a-z]++[_-][\w-]++)[^<>\n]{0,200}+>")
_TRAILING_NOTE = re.compile("<system-reminder>|Note: The user's next message may")
# Codex's editor extension lists the open files first.
_BEFORE_THE_REQUEST = "## My request for Codex:"
# Tags that hold the person's words themselves.
_QUOTING = ("user_query", "user_message", "user_request", "user_input", "pr_description")
# A command that has a body opens so. One that the client runs itself opens with its name.
_COMMAND = "<command-message>"
_BEFORE_THE_REASON = re.compile(r"the user said:|with the following feedback:")
_LONGEST_REFUSAL = 400
_TURNS_REMEMBERED = 6
# A shorter text, such as "go on", is typed again and again.
_SHORTEST_PIECE = 120


class Typing:
    """Give it the main thread's messages in order."""

    def __init__(self, session: Session, wording: Wording) -> None:
        self._session, self._wording = session, wording
        # The latest turns, each with the step that read it.
        self._latest: deque[tuple[str, int]] = deque(maxlen=_TURNS_REMEMBERED)
        self._command_step: int | None = None

    def words_of(self, message: Message) -> str | None:
        """None if it is no turn. A picture without words gives an empty text."""
        text = (message.text or "").strip()
        step = message.entered_step or len(self._session.steps) + 1
        # Without the producer's mark, a command's body is known by coming straight after it.
        is_body = message.typed is None and self._command_step == step
        self._command_step = step if text.startswith(_COMMAND) else None
        if message.typed is False or is_body or self._is_a_programs(step):
            return None
        words = without_harness_blocks(text)
        if (text and not words) or self._wording.opens_with("harness", words):
            return None
        if words and self._is_sent_again(words, step):
            return None
        self._latest.append((words, step))
        return words

    def reason_for_refusing(self, call: ToolCall) -> str | None:
        """What the user typed on refusing a call reaches the model as that call's result."""
        output = call.output or ""
        before = _BEFORE_THE_REASON.search(output, 0, _LONGEST_REFUSAL) if call.error else None
        if not before or not self._wording.opens_with("rejection", output):
            return None
        words = without_harness_blocks(output[before.end() :])
        return words if words and not self._wording.opens_with("harness", words) else None

    def _is_a_programs(self, step: int) -> bool:
        """A parent agent, DSPy's adapters and complaints about a format use the user's role too."""
        session = self._session
        is_sub_agent = bool(session.piece and session.piece.thread)
        return is_sub_agent or session.dspy or (step > 1 and session.steps[step - 2].malformed)

    def _is_sent_again(self, words: str, step: int) -> bool:
        """The last turn once more, before the agent did anything, or a piece of a long prompt."""
        if not self._latest:
            return False
        last_words, last_step = self._latest[-1]
        if words == last_words:
            since = self._session.steps[last_step - 1 : step - 1]
            if all(each.failed or each.thread != MAIN_THREAD for each in since):
                return True
        is_piece = len(words) >= _SHORTEST_PIECE and any(
            words in earlier and words != earlier for earlier, _ in self._latest
        )
        return is_piece and not error_lines(words)


def typed_part(turn: str) -> str:
    """The person's own words in a message that is known to be a turn."""
    refusal = _BEFORE_THE_REASON.search(turn, 0, _LONGEST_REFUSAL)
    return without_harness_blocks(turn[refusal.end() :] if refusal else turn)


def without_harness_blocks(text: str) -> str:
    start = 0
    while (tag := _OPENING_TAG.match(text, start)) and (
        end := text.find(f"</{tag[1]}>", tag.end())
    ) >= 0:
        if tag[1] in _QUOTING:
            return text[tag.end() : end].strip()
        if tag[1] in ("task-notification", "command-name", "command-message"):
            # What follows these is the harness's too.
            return ""
        start = end + len(f"</{tag[1]}>")
    words = text[start:].rpartition(_BEFORE_THE_REQUEST)[2]
    return _TRAILING_NOTE.split(words, maxsplit=1)[0].strip()
