"""From what happened in a rollout to what each of its calls had in its context."""

import re
from dataclasses import dataclass

from ctxrot_pipeline.traces.formats.codex.scripts import Scripts, shares_of
from ctxrot_pipeline.traces.model import MAIN_THREAD, Step, ToolCall, reply_text
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage, ToolResult
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History

# What Codex itself tells the model in a user's message.
_OWN_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_NO_TURN = ("<turn_aborted", "<subagent_notification", "<skill", "<user_shell")
# With ^ in place of the line break, a search would try the whole pattern at every character.
_EXIT_STATUS = re.compile(
    r'\n(?:Process exited with code|Exit code:) (-?\d+)|"exit_code": ?(-?\d+)'
)


@dataclass
class Compacted:
    kept: list[ChatMessage]


@dataclass
class Rollback:
    """The user took back this many of their latest turns."""

    turns: int


@dataclass
class Prompt:
    """A message in the user's role, with the line that holds it."""

    message: ChatMessage
    source: Fields
    typed: bool | None = None


Event = Step | ChatMessage | Prompt | Compacted | Rollback


def play(events: list[Event], scripts: Scripts, history: History) -> None:
    """A step that is marked as failed has no usage, and becomes a mere message."""
    # Each call as the model wrote it, with the tool calls that it stands for.
    unanswered: dict[str | None, tuple[ToolCall, list[ToolCall]]] = {}
    turn_marks: list[int] = []
    for event in events:
        if isinstance(event, Step):
            written = [(call, scripts.calls_of(call)) for call in event.tool_calls]
            unanswered.update((call.call_id, (call, inner)) for call, inner in written)
            event.tool_calls = [call for _, inner in written for call in inner]
            if event.failed:
                history.add_text("assistant", reply_text(event))
            else:
                history.add_call(event)
        elif isinstance(event, Compacted):
            history.compact(MAIN_THREAD)
            turn_marks.clear()
            for message in event.kept:
                if message.role != "system" and not _is_own_context(message):
                    # Turns that a compaction keeps were typed once, and not again.
                    kept = history.add_text(message.role, message.text, images=message.images)
                    kept.typed = False
        elif isinstance(event, Rollback):
            if event.turns and turn_marks:
                history.rewind(turn_marks[-event.turns :][0])
                del turn_marks[-event.turns :]
        elif isinstance(event, Prompt):
            if _is_own_context(event.message):
                history.add_text("system", event.message.text, images=event.message.images)
                continue
            if not (event.message.text or "").startswith(_NO_TURN):
                turn_marks.append(history.mark())
            history.add_prompt(event.message, event.source, typed=event.typed)
        elif event.results:
            result = event.results[0]
            if result.call_id in unanswered:
                _add_result(result, *unanswered.pop(result.call_id), history)
            else:
                history.add_text("tool", result.text, images=result.images)
        else:
            history.add_text(event.role, event.text, images=event.images)


def _is_own_context(message: ChatMessage) -> bool:
    return (message.text or "").startswith(_OWN_CONTEXT)


def _add_result(
    result: ToolResult, written: ToolCall, inner: list[ToolCall], history: History
) -> None:
    text = result.text or ""
    if inner[0].output is not None:
        for call, share in zip(inner, shares_of(text, inner), strict=True):
            images = result.images if call is inner[-1] else ()
            history.add_result(call, images=images, shown=share)
        return
    # The status comes before a command's own output, or after it in JSON.
    around = text[-200:] if text.startswith('{"output"') else text.partition("\nOutput:")[0]
    if status := _EXIT_STATUS.search(f"\n{around}"):
        written.error = int(status[1] or status[2]) != 0
    written.output = result.text
    history.add_result(written, images=result.images)
