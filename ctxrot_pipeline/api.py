"""The functions that `ctxrot_pipeline` exports."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ctxrot_pipeline.analysis import analysis_result, measure_sessions
from ctxrot_pipeline.config import DEFAULT_OUTPUT, DEFAULT_TOKENIZER, Budget, RunConfig
from ctxrot_pipeline.config_file import with_config_file, with_filters, with_policies
from ctxrot_pipeline.errors import UsageError
from ctxrot_pipeline.executors import LocalExecutor
from ctxrot_pipeline.ingest.lookup import store_session
from ctxrot_pipeline.pipeline import pipeline
from ctxrot_pipeline.recorder.store import CtxRotStore
from ctxrot_pipeline.recorder.writer import flush_writers
from ctxrot_pipeline.summary import Summary
from ctxrot_pipeline.tables import FleetTables

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class PipelineResult(FleetTables):
    """A run's tables as Polars frames, with its summary and the folder that it wrote."""

    summary: Summary
    output: Path


def run_pipeline(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike = DEFAULT_OUTPUT,
    *,
    outcomes: PathLike | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    agents: str | Iterable[str] = (),
    models: str | Iterable[str] = (),
    tokenizer: str = DEFAULT_TOKENIZER,
    config_file: PathLike | None = None,
    context_window: int | None = None,
    timezone: str | None = None,
    cost_alert: float | None = None,
    weekly_budget: float | None = None,
    policies: str | Iterable[str] = (),
    sweep: bool = False,
) -> PipelineResult:
    """What `ctxrot-pipeline run` does. Raises `UsageError` where that exits 2."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not paths:
        raise UsageError("No input was given.")
    config = RunConfig(
        tuple(map(Path, paths)),
        Path(output),
        Path(outcomes) if outcomes else None,
        tokenizer,
        timezone=timezone,
        context_window=context_window,
        budget=Budget(cost_alert, weekly_budget),
    )
    config = with_config_file(config, Path(config_file) if config_file else None)
    first, last = (None if bound is None else str(bound) for bound in (since, until))
    config = with_filters(config, first, last, _names(agents), _names(models))
    flush_writers()
    result = pipeline(with_policies(config, _names(policies), sweep), LocalExecutor())
    tables = FleetTables.read(result.output / "tables")
    return PipelineResult(**vars(tables), summary=result.summary, output=result.output)


def analyze_session(store: CtxRotStore, session_id: str) -> dict[str, Any]:
    """Repetition and efficiency at each step, under the keys of ctxrot's result."""
    flush_writers(store.path)
    return analysis_result(measure_sessions([store_session(store.path, session_id)], RunConfig(())))


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
