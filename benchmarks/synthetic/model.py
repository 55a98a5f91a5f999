"""An agent run, independent of any trace format."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Action:
    """A tool call and what came back."""

    tool: str
    arguments: Json
    result: str
    failed: bool = False
    command: str = ""  # The same call for an agent whose only tool is a shell.
    wait_seconds: int = 0


@dataclass(frozen=True)
class Turn:
    """One reply of the model, and what followed it."""

    text: str
    action: Action | None = None
    user_reply: str = ""
    helpers: tuple["Script", ...] = ()  # Threads that the action starts, each with its own context.


@dataclass(frozen=True)
class Script:
    """What is said in one thread, before tokens and times are known."""

    system: str
    task: str
    turns: tuple[Turn, ...]
    overhead_tokens: int = 0  # Tool schemas and other prompt text that traces leave out.


@dataclass(frozen=True)
class Usage:
    context: int  # Everything the model read, cached tokens included.
    output: int
    cache_read: int
    cache_write: int

    @property
    def uncached(self) -> int:
        return self.context - self.cache_read - self.cache_write


@dataclass(frozen=True)
class Call:
    id: str
    turn: Turn
    reply: str  # The turn as the agent's framework spells it.
    usage: Usage
    cost: float | None
    started_at: datetime
    replied_at: datetime
    ended_at: datetime  # When the tool, if any, had answered.
    parent_id: str | None = None  # The call that started this call's thread.
    opening_prompt: str = ""  # Set on the first call of a helper's thread.

    @property
    def tool_call_id(self) -> str:
        return f"call_{self.id[:12]}"


class Quirk(Enum):
    """Something about a session that a reader of traces has to get right."""

    SUBAGENT = auto()
    TWO_GENERATIONS = auto()
    NO_CONTENT = auto()
    ERRORED = auto()
    UNFINISHED = auto()


@dataclass(frozen=True)
class Run:
    number: int
    id: str
    agent: str
    model: str
    quirk: Quirk | None
    script: Script
    calls: tuple[Call, ...]
    success: bool

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0]

    @property
    def model_id(self) -> str:
        """The model as its provider's own API names it."""
        return self.model.partition("/")[2]

    @property
    def started_at(self) -> datetime:
        return self.calls[0].started_at

    @property
    def ended_at(self) -> datetime:
        return max(call.ended_at for call in self.calls)
