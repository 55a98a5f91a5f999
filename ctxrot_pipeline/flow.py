"""The Prefect flow: the same pipeline, with a task for each stage and for each batch."""

import os
from collections.abc import Callable, Sequence
from typing import Any

# Prefect reads its settings on import.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
# On a fresh install the temporary server compiles Prefect first, and can outlast the default 20 s.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "90")

from prefect import Task, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.task_runners import ThreadPoolTaskRunner

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.errors import UsageError
from ctxrot_pipeline.executors import WORKER_THREADS, Result
from ctxrot_pipeline.pipeline import RunResult, pipeline


class PrefectExecutor:
    def run(self, stage: str, job: Callable[[], Result]) -> Result:
        return _as_task(stage, stage, job)()

    def run_all(self, stage: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        futures = [
            _as_task(stage, f"{stage}-batch-{number}", job).submit()
            for number, job in enumerate(jobs, start=1)
        ]
        return [future.result() for future in futures]


def _as_task(stage: str, run_name: str, job: Callable[[], Result]) -> Task[[], Result]:
    # Prefect's cache would key on paths, which stay the same when their files change.
    @task(name=stage, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> Result:
        return job()

    return run_stage


_task_runner: Any = ThreadPoolTaskRunner(max_workers=WORKER_THREADS)


@flow(name="ctxrot-fleet-report", task_runner=_task_runner, persist_result=False)
def fleet_report(config: RunConfig) -> RunResult:
    """Read agent traces and write a fleet report on their context rot."""
    return pipeline(config, PrefectExecutor())


def require_server() -> None:
    """Refuse in one sentence where no server answers."""
    try:
        # Without a configured server this starts the temporary one, which the flow then shares.
        client = get_client(sync_client=True)
    except (RuntimeError, ValueError) as failure:
        raise UsageError(
            "Prefect has no server and could not start a temporary one. Start one with "
            "`prefect server start` and set PREFECT_API_URL, or leave out --prefect."
        ) from failure
    with client:
        error = client.api_healthcheck()
    if error is not None:
        raise UsageError(
            f"The Prefect server in PREFECT_API_URL does not answer ({type(error).__name__})."
        )
