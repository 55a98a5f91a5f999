"""A model's diagnosis of one session, as it is saved. Its text is the model's, and untrusted."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import xxhash

from ctxrot_pipeline.config import DeepSettings
from ctxrot_pipeline.core.files import write_atomically
from ctxrot_pipeline.core.tables import Tables
from ctxrot_pipeline.stages.deep import brief

FORMAT_VERSION = 1


class Diagnosis(msgspec.Struct, frozen=True):
    format_version: int
    session_id: str
    created_at: datetime
    model: str
    sub_model: str
    report: str
    severity: str | None
    onset: int | None
    causes: list[str]
    recommendations: list[str]
    cited_steps: list[int]
    quotes: list[str]
    trajectory: list[dict[str, Any]]
    # What our checks found.
    missing_sections: list[str]
    unknown_steps: list[int]
    unverified_quotes: list[str]
    failed_requests: int
    tokens: int
    cost_usd: float | None
    # The cost and the tokens are a worst case, for lack of usage.
    cost_is_bound: bool = False
    out_of_iterations: bool = False

    def would_gain_from(self, max_iters: int) -> bool:
        """Whether more rounds could help. In the key, the limit would void finished analyses."""
        return self.out_of_iterations and len(self.trajectory) < max_iters


def diagnosis_key(key: str, tables: Tables, settings: DeepSettings) -> str:
    """Names a diagnosis by the trace's content, so that new prices or a moved file keep it."""
    counted = pl.when(~pl.col("context_estimated")).then("context_tokens")
    content = (
        tables.sessions.filter(session_key=key).select("session_id").rows(),
        tables.steps.filter(session_key=key).select("thread", "model", "text_hash", counted).rows(),
        tables.messages.filter(session_key=key).select("role", "hash").rows(),
        tables.tool_calls.filter(session_key=key)
        .select("tool_name", "arguments_hash", "result_hash")
        .rows(),
    )
    asked = (
        settings.model,
        settings.sub_model,
        settings.query,
        brief.INSTRUCTIONS,
        brief.INPUTS,
        brief.OUTPUTS,
    )
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode([content, asked]))


def load(folder: Path | None, key: str) -> Diagnosis | None:
    """The saved diagnosis. None if it is missing or damaged; the next result then replaces it."""
    with suppress(OSError, msgspec.DecodeError, ValueError):
        return (
            msgspec.json.decode((folder / f"{key}.json").read_bytes(), type=Diagnosis)
            if folder
            else None
        )
    return None


def save(folder: Path | None, key: str, diagnosis: Diagnosis) -> None:
    if folder:
        write_atomically(
            folder / f"{key}.json", msgspec.json.format(msgspec.json.encode(diagnosis))
        )
