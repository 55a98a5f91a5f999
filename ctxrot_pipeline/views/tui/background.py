"""Running the stages in other processes, since parsing in a thread would hold up the screen."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.runtime.workers import Result, Workers

_JOBS_FOR_A_CREW = 3


class Background:
    """One process stays for the refreshes. A large load gets a crew, which leaves after it."""

    def __init__(self, workers: int | None) -> None:
        self._count, self._is_closed = workers, False
        self._resident, self._crew = Workers(1), Workers(workers)
        # Now, since the first process can't be started once Textual has replaced standard error.
        self._run = self._resident.prepared(_import_stages)

    def run(self, job: Callable[[], Result]) -> Result:
        result: Result = self._run(job)
        return result

    def run_all(
        self, jobs: Sequence[Callable[[], Result]], on_done: Callable[[int], None]
    ) -> list[Result]:
        self._crew = crew = Workers(self._count)
        if self._is_closed:
            raise UsageError("The run was stopped.")
        is_large = len(jobs) >= _JOBS_FOR_A_CREW and crew.count > 1
        call = crew.runner_for(len(jobs)) if is_large else self._run
        results: list[Result] = []
        with ThreadPoolExecutor(crew.count if is_large else 1) as threads, closing(crew):
            for result in threads.map(call, jobs):
                results.append(result)
                on_done(len(results))
        return results

    def close(self) -> None:
        """Jobs that are under way end with a `UsageError`."""
        self._is_closed = True
        self._resident.close()
        self._crew.close()


def _import_stages() -> None:
    import ctxrot_pipeline.views.tui.loading  # noqa: F401
