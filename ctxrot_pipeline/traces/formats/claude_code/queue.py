"""Words that the user typed while the agent worked. Older versions log them only in the queue."""

from collections import deque
from dataclasses import dataclass

from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History

# A command, and the client's two ways of saying that a background task has ended.
_NOT_TYPED_WORDS = ("/", '{"task_id"', "<task-notification>")
# A prompt's own line comes soon after it was queued, so only the latest are looked for.
_LATEST_SOUGHT = 20


@dataclass
class _Queued:
    line: Fields
    # None unless the queue is the only place that holds a person's words.
    words: str | None


class PromptQueue:
    def __init__(self, history: History) -> None:
        self._history = history
        self._waiting: deque[_Queued] = deque()
        self._sent: list[_Queued] = []
        self._latest_typed: deque[_Queued] = deque(maxlen=_LATEST_SOUGHT)

    def follow(self, line: Fields) -> None:
        """`remove` gives the oldest prompt to the running turn. `dequeue` starts a turn with it."""
        operation, content = line.raw("operation"), line.raw("content")
        if operation == "enqueue":
            is_typed = isinstance(content, str) and not content.startswith(_NOT_TYPED_WORDS)
            self._waiting.append(queued := _Queued(line, content if is_typed else None))
            if is_typed:
                self._latest_typed.append(queued)
        elif operation == "popAll":
            self._waiting.clear()
        elif operation in ("remove", "dequeue") and self._waiting:
            oldest = self._waiting.popleft()
            if operation == "remove":
                self._sent.append(oldest)

    def note_logged(self, text: str | None) -> None:
        """The conversation has a line of its own with this text."""
        for queued in self._latest_typed:
            if text and queued.words and queued.words.strip() in text:
                queued.words = None

    def deliver(self) -> None:
        """Call it before each call of the main thread."""
        for queued in self._sent:
            if queued.words:
                self._history.add_prompt(ChatMessage("user", queued.words), queued.line)
        self._sent.clear()
