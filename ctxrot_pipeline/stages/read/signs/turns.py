"""What each message is: whose words, which part of the spend, and whether it reports trouble."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctxrot_pipeline.stages.read.signs.failures import error_lines, plain_line
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.traces.dspy_fields import is_step
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session
from ctxrot_pipeline.traces.parsing.history import SUMMARY_OPENING

# The pieces of the standing context that traces show, by how each begins.
_STANDING = {
    "<skill": "skills",
    "Base directory for this skill": "skills",
    "<mcp_instructions": "MCP instructions",
    "<deferred_tools": "tool definitions",
    "<memory": "memory files",
    "# AGENTS.md": "memory files",
    "<user_instructions": "memory files",
    "<environment_context": "environment",
    "<session_context": "environment",
}
_SUMMARIES = (
    "This session is being continued",
    "Another language model started",
    "<state_snapshot",
    SUMMARY_OPENING,
)
_PARTS = {"assistant": "replies", "tool": "tool_results"}
# Right after a compaction, a longer text is its summary.
_LONGEST_PROMPT = 1000
_TURNS_REMEMBERED = 6
_SHORTEST_PASTED_LINE = 30


@dataclass(slots=True)
class Signs:
    part: str
    piece: str | None = None
    is_turn: bool = False
    interrupts: bool = False
    pushes_back: bool = False
    shows_failure: bool = False
    repeats_symptom: bool = False


def message_signs(session: Session, wording: Wording) -> Iterator[Signs]:
    """One for each message. A turn is what a person wrote in the main thread."""
    said: set[str] = set()
    symptoms: list[set[str]] = []
    demos = _demos(session) if session.dspy else set()
    for position, message in enumerate(session.messages):
        text = (message.text or "").lstrip()
        signs = (
            Signs("demos")
            if position in demos
            else _classified(message, text, session, text in said)
        )
        if signs.part == "user" and message.thread == MAIN_THREAD:
            signs.interrupts = wording.opens_with("interrupt", text)
            signs.is_turn = _is_a_persons(message, session) and not (
                signs.interrupts or wording.opens_with("harness", text)
            )
        if signs.is_turn:
            errors = set(error_lines(text))
            own = errors | _pasted_lines(text)
            shared = [own & earlier for earlier in symptoms[-_TURNS_REMEMBERED:]]
            signs.shows_failure, signs.pushes_back = bool(errors), wording.says("push_back", text)
            signs.repeats_symptom = any(each & errors or len(each) >= 2 for each in shared)
            symptoms.append(own)
            said.add(text)
        yield signs


def summary_steps(session: Session) -> set[int]:
    """The steps whose reply is the summary that the next epoch begins with."""
    found = set()
    for message in session.messages:
        before = (message.entered_step or 0) - 1
        if before > 0 and session.steps[before].after_compaction and message.role == "user":
            step = session.steps[before - 1]
            if step.text and not step.tool_calls and (message.text or "").endswith(step.text):
                found.add(before)
    return found


def _demos(session: Session) -> set[int]:
    """DSPy shows them as a conversation, between a new system prompt and the real question."""
    found: set[int] = set()
    start, step = 0, None
    for position, message in enumerate(session.messages):
        if message.role == "system":
            start, step = position + 1, message.entered_step
        elif is_step(message.text or ""):
            # ReAct's last call has a new system prompt, with the agent's own steps after it.
            step = None
        elif message.role == "assistant" and step and message.entered_step == step:
            found.update(range(start, position + 1))
            start = position + 1
    return found


def _classified(message: Message, text: str, session: Session, is_old: bool) -> Signs:
    if message.role in _PARTS:
        return Signs(_PARTS[message.role], message.result_of.name if message.result_of else None)
    piece = next((_STANDING[start] for start in filter(text.startswith, _STANDING)), None)
    if piece or message.role == "system":
        return Signs("standing", piece or "system prompt")
    step = session.steps[message.entered_step - 1] if message.entered_step else None
    is_kept = step is not None and step.after_compaction and (is_old or len(text) > _LONGEST_PROMPT)
    return Signs("summaries" if is_kept or text.startswith(_SUMMARIES) else "user")


def _is_a_persons(message: Message, session: Session) -> bool:
    """Programs speak in the user's role too: DSPy's adapters, and complaints about a format."""
    before = (message.entered_step or len(session.steps) + 1) - 2
    return not session.dspy and not (before >= 0 and session.steps[before].malformed)


def _pasted_lines(text: str) -> set[str]:
    """Lines of a terminal or a log, which have more marks in them than prose has."""
    lines = map(plain_line, text[:12_000].splitlines())
    return {
        line
        for line in lines
        if len(line) >= _SHORTEST_PASTED_LINE and sum(map(line.count, "0/:=_[")) >= 4
    }
