"""The functions that `ctxrot_pipeline` exports."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import UNSET, UnsetType

from ctxrot_pipeline.config import DEFAULT_BUDGET_USD, DEFAULT_OUTPUT, RunConfig
from ctxrot_pipeline.config.resolving import only_given, resolve, table_values
from ctxrot_pipeline.core.tables import FleetTables
from ctxrot_pipeline.loading import load_one
from ctxrot_pipeline.pipeline import pipeline
from ctxrot_pipeline.privacy.earlier_output import diagnoses_folder
from ctxrot_pipeline.recorder.store import CtxRotStore
from ctxrot_pipeline.recorder.writer import flush_writers
from ctxrot_pipeline.runtime.executors import LocalExecutor
from ctxrot_pipeline.stages.deep.consent import Consent
from ctxrot_pipeline.stages.deep.diagnose import diagnose_session, require_ready, result_of
from ctxrot_pipeline.stages.deep.errors import AnalysisError
from ctxrot_pipeline.stages.deep.sources import Sources
from ctxrot_pipeline.stages.fleet.summary import Summary
from ctxrot_pipeline.views.ctxrot_result import analysis_result
from ctxrot_pipeline.views.digest import addresses, with_digest

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class PipelineResult(FleetTables):
    """A run's tables as Polars frames, with its summary and the folder that it wrote."""

    summary: Summary
    output: Path


def run_pipeline(
    inputs: PathLike | Iterable[PathLike] = (),
    output: PathLike | None = None,
    *,
    outcomes: PathLike | None = None,
    since: str | date | timedelta | None = None,
    until: str | date | None = None,
    agents: str | Iterable[str] = (),
    models: str | Iterable[str] = (),
    tokenizer: str | None = None,
    config_file: PathLike | None = None,
    context_window: int | None = None,
    timezone: str | None = None,
    cost_alert: float | None = None,
    weekly_budget: float | None = None,
    policies: object = (),
    sweep: bool | None = None,
    content: bool | None = None,
    csv: bool | None = None,
    baseline: PathLike | None = None,
    deep: Mapping[str, Any] | None = None,
    fresh: bool = False,
    workers: int | None = None,
    plugins: Iterable[object] = (),
    what_if: str | Iterable[str] = (),
    tags: Mapping[str, str] | None = None,
    purposes: str | Iterable[str] = (),
    keep: str | timedelta | None = None,
    publish: str | None = None,
    report_url: str | None = None,
    notify: str | Iterable[str] | None = None,
    projects: str | Iterable[str] = (),
    branches: str | Iterable[str] = (),
    folder_tags: str | None = None,
    cache: PathLike | None = None,
) -> PipelineResult:
    """What `ctxrot-pipeline run` does. Raises `UsageError` where that exits 2."""
    arguments = {
        "inputs": _listed(inputs),
        "output": output,
        "outcomes": outcomes,
        "filters.since": since if isinstance(since, timedelta) else since and str(since),
        "filters.until": until and str(until),
        "filters.agents": _listed(agents),
        "filters.models": _listed(models),
        "filters.tags": [f"{key}={value}" for key, value in (tags or {}).items()],
        "filters.projects": _listed(projects),
        "filters.branches": _listed(branches),
        "folder_tags": folder_tags,
        "purposes": _listed(purposes),
        "tokenizer": tokenizer and os.fspath(tokenizer),
        "context_window": context_window,
        "timezone": timezone,
        "budget.cost_alert": cost_alert,
        "budget.weekly": weekly_budget,
        "replay.policies": _listed(policies),
        "replay.sweep": sweep,
        "replay.what_if": _listed(what_if),
        "report.content": content,
        "report.csv": csv,
        "gate.baseline": baseline,
        "keep": keep,
        "cache": cache,
        "publish": publish,
        "report_url": report_url,
        "fresh": fresh,
        "workers": workers,
        "plugins": _listed(plugins),
    }
    if deep is not None:
        arguments |= table_values({"deep": {"enabled": True, **deep}})
    config = resolve(only_given(arguments), config_file, unused=())
    flush_writers()
    run = partial(pipeline, config, LocalExecutor(workers=config.workers))
    to = addresses([notify] if isinstance(notify, str) else notify)
    result = with_digest(run, config, to, logging.getLogger(__package__).warning)
    tables = FleetTables.read(result.output / "tables")
    return PipelineResult(**vars(tables), summary=result.summary, output=result.output)


def analyze_session(store: CtxRotStore, session_id: str) -> dict[str, Any]:
    """Repetition and efficiency at each step, under the keys of ctxrot's result."""
    flush_writers(store.path)
    with load_one(store.path, session_id, RunConfig()) as fleet:
        return analysis_result(fleet.tables(only=("steps",)))


def run_deep_analysis(
    store: CtxRotStore,
    session_id: str,
    query: str | None = None,
    main_model: str | None = None,
    sub_model: str | None = None,
    max_iterations: int | None = None,
    max_llm_calls: int | None = None,
    verbose: bool | None = None,
    api_key: str | None = None,
    api_base: str | None = None,
    env_file: PathLike | UnsetType | None = UNSET,
    *,
    budget_usd: float | UnsetType | None = UNSET,
    output: PathLike | None = DEFAULT_OUTPUT,
    config_file: PathLike | None = None,
    **limits: Any,
) -> dict[str, Any]:
    """What `deep-analyze --json` prints. Raises `AnalysisError` if the analysis fails.

    The result is saved under `output`, unless that is None. `limits` are keys of `[deep]`.
    """
    arguments = {
        "query": query,
        "model": main_model,
        "sub_model": sub_model,
        "max_iters": max_iterations,
        "max_calls": max_llm_calls,
        "verbose": verbose,
        "api_base": api_base,
    }
    # For these two, None is a value: no file of keys, and no budget in dollars.
    nullable = {"env_file": env_file if env_file != "" else None, "budget_usd": budget_usd}
    given = only_given(arguments | limits) | {k: v for k, v in nullable.items() if v is not UNSET}
    defaults = {"deep.budget_usd": DEFAULT_BUDGET_USD}
    config = resolve(table_values({"deep": given}), config_file, defaults=defaults)
    require_ready(config, Consent(api_key))
    flush_writers(store.path)
    saved = diagnoses_folder(replace(config, output=Path(output))) if output else None
    with load_one(store.path, session_id, config) as fleet:
        key = fleet.sessions["session_key"].item()
        case = diagnose_session(key, Sources.of_fleet(fleet), config, Consent(api_key), saved)
    if case.diagnosis is None:
        raise AnalysisError(case.reason)
    return result_of(case, config)


def _listed(items: object) -> list[object]:
    """An argument that takes one item or several."""
    if isinstance(items, Iterable) and not isinstance(items, str):
        return list(items)
    return [] if items is None else [items]
