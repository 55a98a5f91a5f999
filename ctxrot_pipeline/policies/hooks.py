"""Digitorn's hooks: a condition and an action, tried at the start or the end of each turn."""

from typing import Annotated, Any, Literal

import msgspec

from ctxrot_pipeline.config.declaring import Count, CountOrZero
from ctxrot_pipeline.policies.base import Seconds

Strategy = Literal["truncate", "summarize"]


class _Typed(msgspec.Struct, frozen=True, tag_field="type", forbid_unknown_fields=True):
    pass


class ContextPressure(_Typed, frozen=True, tag="context_pressure"):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.75


class TurnCount(_Typed, frozen=True, tag="turn_count"):
    count: Count


class ToolCalls(_Typed, frozen=True, tag="tool_calls"):
    threshold: CountOrZero


class MessageCount(_Typed, frozen=True, tag="message_count"):
    threshold: CountOrZero


class Always(_Typed, frozen=True, tag="always"):
    pass


class CompactContext(_Typed, frozen=True, tag="compact_context"):
    """A field that is None takes the policy's own setting."""

    strategy: Strategy | None = None
    keep_recent: CountOrZero | None = None
    summary_max_tokens: Count | None = None


class InjectMessage(_Typed, frozen=True, tag="inject_message"):
    message: str
    role: Literal["system", "user", "assistant"] = "system"


class ModuleAction(_Typed, frozen=True, tag="module_action"):
    module: str
    action: str
    params: dict[str, Any] = {}


class Log(_Typed, frozen=True, tag="log"):
    message: str


class Hook(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    condition: ContextPressure | TurnCount | ToolCalls | MessageCount | Always
    action: CompactContext | InjectMessage | ModuleAction | Log
    on: Literal["turn_start", "turn_end"] = "turn_end"
    cooldown: Seconds = 0.0
