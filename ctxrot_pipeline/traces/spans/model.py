"""A span, in the terms that every tracing format is mapped to."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ctxrot_pipeline.traces.model import Usage
from ctxrot_pipeline.traces.parsing.fields import Fields

SpanKind = Literal["call", "tool", "agent", "other"]

_SCORES_OF_SUCCESS = ("success", "correct", "correctness", "accuracy", "passed", "resolved")
_VERDICTS = {1: True, "yes": True, "C": True, 0: False, "no": False, "I": False}


@dataclass(slots=True)
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    source: Fields
    start: datetime | None = None
    end: datetime | None = None
    failed: bool = False
    kind: SpanKind = "other"
    # These hold for the spans beneath it too.
    conversation: str | None = None
    agent: str | None = None
    service: str | None = None
    success: bool | None = None
    # Of a model call, its prompt and reply in any shape. Of a tool, its arguments and result.
    input: Any = None
    output: Any = None
    # The provider's id of the response, or the model's id of the tool call.
    call_id: str | None = None
    # The model or the tool.
    name: str | None = None
    provider: str | None = None
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    fallback_cost_usd: float | None = None
    # The provider keeps the conversation, so the prompt holds only what is new.
    continues: bool = False
    after_compaction: bool = False
    cache_hit: bool = False
    result_tokens: int | None = None

    @property
    def key(self) -> str:
        return f"{self.trace_id}/{self.span_id}"

    @property
    def duration_ms(self) -> int | None:
        if self.start is None or self.end is None:
            return None
        return max(0, round((self.end - self.start).total_seconds() * 1000))


def verdict(value: Any) -> bool | None:
    """A score as an outcome, if it is a plain yes or no."""
    return _VERDICTS.get(value) if isinstance(value, str | int | float) else None


def outcome(scores: dict[Any, Any]) -> bool | None:
    """Users name their own scores, so only those that plainly mean success count."""
    named = (value for name, value in scores.items() if str(name).lower() in _SCORES_OF_SUCCESS)
    return verdict(next(named, None))
