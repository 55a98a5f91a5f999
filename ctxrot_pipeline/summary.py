"""The figures of a run, as summary.json holds them; schemas/ describes each field."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RecordCounts:
    read: int
    accepted: int
    rejected: int
    duplicate: int


@dataclass(frozen=True)
class Totals:
    sessions: int
    calls: int
    context_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    flagged: int
    scored_sessions: int
    failed_calls: int
    copied_calls: int
    estimated_calls: int
    estimated_context_tokens: int
    uncounted_calls: int
    output_floor_calls: int
    cache_hit_rate: float | None
    cost_per_turn_usd: float | None
    cost_per_hour_usd: float | None


@dataclass(frozen=True)
class Day:
    day: date
    calls: int
    context_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int


@dataclass(frozen=True)
class CostSource:
    calls: int
    cost_usd: float | None


@dataclass(frozen=True)
class RotCurve:
    verdict: Literal["rot", "none", "too_little_data"]
    sessions: int
    low_context_rate: float | None = None
    high_context_rate: float | None = None
    rise_low: float | None = None
    rise_high: float | None = None


@dataclass(frozen=True)
class ProblemCounts:
    errors: int
    warnings: int
    notes: int


@dataclass(frozen=True)
class LeftOut:
    skipped_files: int
    unreadable_files: int
    filtered_sessions: int


@dataclass(frozen=True)
class TokenizerUsed:
    name: str
    fallback_reason: str | None


@dataclass(frozen=True)
class Summary:
    format_version: int
    generator: str
    created_at: datetime
    inputs: list[str]
    records: RecordCounts
    totals: Totals
    cost_sources: dict[str, CostSource]
    rot_curve: RotCurve
    problems: ProblemCounts
    left_out: LeftOut
    tokenizer: TokenizerUsed
    timezone: str
    days: list[Day]
