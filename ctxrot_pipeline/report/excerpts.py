"""Short, redacted pieces of a session's text."""

from collections.abc import Mapping

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.session_text import SessionText, reply_text
from ctxrot_pipeline.trace import Step, ToolCall

# Searched beyond the cut, since half a secret is no longer recognised.
_MARGIN = 300
_REPLY, _RESULT, _CALL, _LINE = 700, 400, 200, 110


class Excerpts:
    def __init__(self, texts: Mapping[str, SessionText], config: RunConfig) -> None:
        self._texts, self._redactor = texts, config.redaction.redactor()

    def has(self, key: str) -> bool:
        return bool(key in self._texts and self._texts[key].places)

    def exchange(self, key: str, number: int) -> str | None:
        """A reply, and what came back."""
        if (step := self._step(key, number)) is None:
            return None
        results = [
            f"→ {self._cut(call.output, _RESULT)}" for call in step.tool_calls[:2] if call.output
        ]
        return "\n\n".join([self._cut(reply_text(step), _REPLY), *results]).strip() or None

    def call(self, key: str, number: int, position: int) -> str | None:
        if (call := self._call(key, number, position)) is None or call.arguments is None:
            return None
        result = f"\n→ {self._line(call.output, _CALL)}" if call.output else ""
        return f"{self._line(call.name, _LINE)} {self._line(_arguments(call), _CALL)}{result}"

    def arguments(self, key: str, number: int, position: int) -> str:
        call = self._call(key, number, position)
        return self._line(_arguments(call), _LINE) if call else ""

    def words(self, key: str, number: int) -> str:
        step = self._step(key, number)
        return self._line(step.text or "", _LINE) if step else ""

    def _step(self, key: str, number: int) -> Step | None:
        return self._texts[key].step(number) if key in self._texts else None

    def _call(self, key: str, number: int, position: int) -> ToolCall | None:
        step = self._step(key, number)
        return step.tool_calls[position - 1] if step and len(step.tool_calls) >= position else None

    def _line(self, text: str, length: int) -> str:
        return " ".join(self._cut(text, length).split())

    def _cut(self, text: str, length: int) -> str:
        redacted = self._redactor.text(text.strip()[: length + _MARGIN])
        # Where blanks made it shorter, the margin's own end would show, and that may be cut too.
        kept = min(length, len(redacted) - _MARGIN // 2) if len(text) > length + _MARGIN else length
        return redacted[: max(kept, 0)] + "…" * (len(redacted) > kept)


def _arguments(call: ToolCall) -> str:
    """A shell's command reads better bare than as JSON."""
    command = call.arguments.get("command") if isinstance(call.arguments, dict) else None
    is_bare = isinstance(command, str) and call.arguments.keys() <= {
        "command",
        "description",
        "timeout",
    }
    return str(command) if is_bare else call.arguments_text() or ""
