"""One writer per trace format. A new format is a module, a line here and rows in the roster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..harnesses import NATIVE, REACT, SHELL, Harness
from ..model import Run
from . import (
    anthropic_messages,
    atif,
    claude_code,
    ctxrot_dialect,
    ctxrot_native,
    ctxrot_rows,
    ctxrot_store,
    invalid,
    mini_swe_agent,
    openai_messages,
    opentraces,
    otel,
    tau_bench,
)


@dataclass(frozen=True)
class Format:
    folder: str
    write: Callable[[Path, Iterable[Run]], None]
    harness: Harness = NATIVE
    session_id: Callable[[Run], str] = lambda run: run.id
    success: Callable[[Run], bool | None] = lambda run: run.success
    has_usage: bool = True
    in_outcomes: bool = False  # The trace does not say whether it worked, so `outcomes.csv` does.


OPENTRACES = Format("opentraces", opentraces.write)
DIALECT = Format("ctxrot-opentraces", ctxrot_dialect.write, REACT, success=ctxrot_rows.success)
STORE = Format("ctxrot-store", ctxrot_store.write, REACT, success=ctxrot_rows.success)
NATIVE_EXPORT = Format("ctxrot-native", ctxrot_native.write, REACT, success=ctxrot_rows.success)
OPENAI = Format("openai-messages", openai_messages.write)
MINI_SWE = Format(
    "mini-swe-agent", mini_swe_agent.write, SHELL, mini_swe_agent.session_id, in_outcomes=True
)
TAU_BENCH = Format("tau-bench", tau_bench.write, session_id=tau_bench.session_id, has_usage=False)
CLAUDE_CODE = Format(
    "claude-code", claude_code.write, session_id=claude_code.session_id, in_outcomes=True
)
ATIF = Format("atif", atif.write, in_outcomes=True)
OTEL = Format("otel", otel.write, success=lambda run: None)
ANTHROPIC = Format("anthropic-messages", anthropic_messages.write)
INVALID = Format("invalid-on-purpose", invalid.write)
