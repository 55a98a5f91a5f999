"""What each message is: which part of the spend, and whether a person typed it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ctxrot_pipeline.stages.read.signs.typed import Typing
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
RESUME, SETTINGS = "resume", "settings"
# What the harness's messages say has happened, by their first words.
_EVENTS = {
    RESUME: re.compile(r"Continue from where you left off|<command-name>/(?:exit|quit|resume)<"),
    SETTINGS: re.compile(r"<command-name>/(?:effort|fast|plan|mcp|model|output-style|config)<"),
}
_PARTS = {"assistant": "replies", "tool": "tool_results"}
# Right after a compaction, a longer text is its summary.
_LONGEST_PROMPT = 1000


@dataclass(slots=True)
class Signs:
    part: str
    piece: str | None = None
    interrupts: bool = False
    event: str | None = None
    # What a person typed, if the message is a turn.
    words: str | None = None


def message_signs(session: Session, wording: Wording) -> Iterator[Signs]:
    """One for each message."""
    said: set[str] = set()
    demos = _demos(session) if session.dspy else set()
    typing = Typing(session, wording)
    for position, message in enumerate(session.messages):
        text = (message.text or "").lstrip()
        signs = (
            Signs("demos")
            if position in demos
            else _classified(message, text, session, text in said)
        )
        if signs.part == "user" and message.thread == MAIN_THREAD:
            signs.interrupts = wording.opens_with("interrupt", text)
            signs.words = None if signs.interrupts else typing.words_of(message)
            signs.event = _event(text)
            said.add(text)
        elif message.result_of and message.thread == MAIN_THREAD:
            signs.words = typing.reason_for_refusing(message.result_of)
        yield signs


def _event(text: str) -> str | None:
    return next((name for name, pattern in _EVENTS.items() if pattern.match(text)), None)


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
    is_summary = (is_kept and not message.typed) or text.startswith(_SUMMARIES)
    return Signs("summaries" if is_summary else "user")
