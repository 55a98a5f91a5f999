"""The text of one session, read back from its source, by the step numbers of the tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ctxrot_pipeline.trace import Message, Session, Step


@dataclass
class SessionText:
    # Each step's piece of the session, and its number there.
    places: dict[int, tuple[Session, int]] = field(default_factory=dict)

    def step(self, number: int) -> Step | None:
        piece, own = self.places.get(number, (None, 0))
        return piece.steps[own - 1] if piece else None

    def prompt(self, number: int) -> Any:
        """As recorded or, failing that, the messages that were in the context."""
        piece, own = self.places[number]
        if piece.prompts and (recorded := next(islice(piece.prompts(), own - 1, None), None)):
            return recorded
        return [
            {"role": message.role, "content": message_text(message)}
            for message in piece.messages
            if message.thread == piece.steps[own - 1].thread
            and (message.entered_step or own + 1) <= own < (message.left_step or own + 1)
        ]

    def texts(self) -> Iterator[str]:
        """All that any of its models read or wrote."""
        for piece in {id(piece): piece for piece, _ in self.places.values()}.values():
            yield from (message.text for message in piece.messages if message.text)
            for step in piece.steps:
                yield reply_text(step)
                yield from (call.output for call in step.tool_calls if call.output)


def reply_text(step: Step) -> str:
    calls = (call.as_text() for call in step.tool_calls if not call.in_text)
    return "\n".join(filter(None, [step.text, *calls]))


def message_text(message: Message) -> str | None:
    if message.reply:
        return reply_text(message.reply)
    return message.result_of.output if message.result_of and message.text is None else message.text
