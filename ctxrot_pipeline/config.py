"""The settings of a run, and the only home of thresholds and limits."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

MEGABYTE = 1024 * 1024
DEFAULT_OUTPUT = Path("ctxrot-report")
DEFAULT_STORE = Path("ctxrot.db")
DEFAULT_TOKENIZER = "gpt2"


class ExportFormat(StrEnum):
    OPENTRACES = "opentraces"
    CTXROT = "ctxrot"


class Profile(StrEnum):
    """Which opentraces schema a record is held to."""

    STRICT = "strict"
    CTXROT = "ctxrot"


@dataclass(frozen=True)
class Thresholds:
    # A step repeats the one before when their word 3-grams overlap by more than this.
    repetition: float = 0.4
    # A session is flagged when this many steps in a row repeat the one before.
    flagged_streak: int = 3
    # The rot curve compares halves of sessions, so it needs long ones, and enough of them.
    rot_curve_min_steps: int = 10
    rot_curve_min_sessions: int = 20


@dataclass(frozen=True)
class Limits:
    record_bytes: int = 256 * MEGABYTE
    nesting_depth: int = 200
    batch_bytes: int = 16 * MEGABYTE
    tokenizer_wait_seconds: float = 6.0
    # Exact scores cost the square of the size, so past these they become marked lower bounds.
    exact_similarity_characters: int = 50_000
    exact_cumulative_texts: int = 2_000
    cumulative_lookback_texts: int = 200


@dataclass(frozen=True)
class RecorderLimits:
    # Rows wait in memory while the store is locked or its disk full, up to this much.
    backlog_bytes: int = 64 * MEGABYTE
    # How long an exiting program waits for a locked store.
    exit_wait_seconds: float = 10.0
    # How long a query waits for its own process's rows to be written.
    read_wait_seconds: float = 2.0


@dataclass(frozen=True)
class Filters:
    """Which sessions to report on. Both ends of the time range are included."""

    since: datetime | None = None
    until: datetime | None = None
    agents: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunConfig:
    inputs: tuple[Path, ...]
    output: Path = DEFAULT_OUTPUT
    outcomes: Path | None = None
    # "gpt2", "chars", or the path of a tokenizer.json.
    tokenizer: str = DEFAULT_TOKENIZER
    filters: Filters = field(default_factory=Filters)
    thresholds: Thresholds = field(default_factory=Thresholds)
    limits: Limits = field(default_factory=Limits)
    # The `session_key` of a session that the report must show, whatever its rank.
    focus: str | None = None
