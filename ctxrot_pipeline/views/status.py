"""The status line, and the warnings that it shares with `tail`."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.display import counted, printable
from ctxrot_pipeline.stages.analyse.running.state import State
from ctxrot_pipeline.stages.analyse.running.transcript import running_session
from ctxrot_pipeline.views.numbers import abbreviated, dollars

NO_STATUS = "ctxrot: no figures yet"
_COSTLY_PAUSE_USD = 1.0
# A forecast further ahead than this is no use to anybody.
_MOST_TURNS_SHOWN = 200
_LONGEST_TOOL_NAME = 30


class _Window(msgspec.Struct):
    context_window_size: int | None = None


class _Status(msgspec.Struct):
    """What Claude Code sends."""

    transcript_path: str
    context_window: _Window | None = None


def status_line(sent: bytes, config: RunConfig) -> str:
    status = msgspec.json.decode(sent, type=_Status)
    transcript = Path(status.transcript_path).expanduser()
    window = status.context_window.context_window_size if status.context_window else None
    # A pipe or a device might never end.
    running = running_session(transcript, config, window) if transcript.is_file() else None
    if running is None:
        return NO_STATUS
    state, now = running.state, datetime.now(UTC)
    parts = [
        _context(state),
        dollars(running.cost_usd, running.unpriced_calls + running.is_floor),
        _cache(state, now),
        *(f"⚠ {text}" for text in list(warnings(state, config, now).values())[:1]),
    ]
    return " · ".join(filter(None, parts))


def warnings(state: State, config: RunConfig, now: datetime) -> dict[str, str]:
    """What the user can do something about right now, by kind, the most pressing first."""
    found = {}
    if state.loop_times:
        tool = printable(config.redaction.redactor().text(state.loop_tool or ""))
        found["loop"] = (
            f"a loop, with the same result from {tool[:_LONGEST_TOOL_NAME]} "
            f"{state.loop_times} times: interrupt it"
        )
    if state.corrections:
        found["corrections"] = (
            f"{counted(state.corrections, 'correction')} on one point: start afresh"
        )
    cost = state.cost_after_pause_usd
    if cost and cost >= _COSTLY_PAUSE_USD and state.cache_expires_at:
        found["pause"] = (
            f"the next call after a pause costs {dollars(cost)}: compact before a break"
            if now < state.cache_expires_at
            else f"the next call costs {dollars(cost)}: start afresh for a new task"
        )
    return found


def _context(state: State) -> str:
    context, turns = f"{abbreviated(state.context_tokens)} context", state.turns_remaining
    if turns is None:
        return context
    if turns > _MOST_TURNS_SHOWN:
        return f"{context}, {_MOST_TURNS_SHOWN}+ turns left"
    return f"{context}, ~{counted(turns, 'turn')} left"


def _cache(state: State, now: datetime) -> str | None:
    """A time of day stays true while nothing redraws the line."""
    if (expiry := state.cache_expires_at) is None:
        return None
    return f"cache until {expiry.astimezone():%H:%M}" if now < expiry else "cache expired"
