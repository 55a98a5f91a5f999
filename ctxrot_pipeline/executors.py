"""How stages are run. The pipeline knows only this protocol; flow.py has Prefect's version."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Protocol, TypeVar

Result = TypeVar("Result")
# Called with a stage's name, and how many of how many jobs are done.
ProgressListener = Callable[[str, int, int], None]

# Each holds a batch in memory, and parsing holds the GIL, so more would gain little.
WORKER_THREADS = min(4, os.cpu_count() or 1)


class Executor(Protocol):
    def run(self, stage: str, job: Callable[[], Result]) -> Result: ...

    def run_all(self, stage: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run the jobs side by side, and return their results in order."""


class LocalExecutor:
    """Threads, because Polars, tokie and rapidfuzz release the GIL, and a fork hangs Polars."""

    def __init__(self, on_progress: ProgressListener = lambda stage, done, total: None) -> None:
        self._on_progress = on_progress

    def run(self, stage: str, job: Callable[[], Result]) -> Result:
        self._on_progress(stage, 0, 1)
        return job()

    def run_all(self, stage: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        self._on_progress(stage, 0, len(jobs))
        pool = ThreadPoolExecutor(WORKER_THREADS)
        try:
            futures = [pool.submit(job) for job in jobs]
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                self._on_progress(stage, done, len(jobs))
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)
