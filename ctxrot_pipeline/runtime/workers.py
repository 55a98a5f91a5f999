"""Processes for the batches of one run, since parsing holds the GIL."""

import gc
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ctxrot_pipeline.core.errors import UsageError

Result = TypeVar("Result")
Item = TypeVar("Item")
JobRunner = Callable[[Callable[[], Any]], Any]

# For fewer jobs, starting processes costs more than it gains.
_WORTHWHILE_JOBS = 3
# Each holds a batch in a few hundred megabytes.
_USUAL_MOST = 8
_ATTEMPTS = 3
_SETTINGS = {
    # loky would take a batch's ordinary memory for a leak, restart the worker and warn.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",
    # glibc would hand each large record's memory back, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
_THREAD_SETTINGS = ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_USUAL_THRESHOLDS = gc.get_threshold()
_PARENT_CHECK_SECONDS = 0.5
_THIS_PROCESS = object()


class Workers:
    """Worker processes. Each has a pool of its own, so that a death costs only one batch."""

    def __init__(self, count: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.count = count or min(cores or 1, _USUAL_MOST)
        self._threads_each = str(max((cores or 1) // self.count, 1))
        self._pools: list[Any] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock, self._is_closed = threading.Lock(), False

    def runner_for(self, jobs: int) -> JobRunner:
        """Gives a function that runs one job and waits for it. Call that from `count` threads."""
        return self._in_a_process if self._are_worthwhile(jobs) else in_this_process

    def prepared(self, preparation: Callable[[], object], count: int = 1) -> JobRunner:
        """Starts `count` workers now, and has each run `preparation` without waiting for it."""
        for pool in [self._pool() for _ in range(count)]:
            pool.submit(preparation)
            self._idle.put(pool)
        return self._in_a_process

    def expect(self, jobs: int, preparation: Callable[[], object]) -> None:
        if self._are_worthwhile(jobs):
            self.prepared(preparation, min(jobs, self.count) - 1)
        self._idle.put(_THIS_PROCESS)

    def take_part(self) -> None:
        """This process takes one worker's place from now on, which saves that one's memory."""
        with self._lock:
            if not self._idle.empty():
                self._pools.remove(pool := self._idle.get())
                pool.shutdown(kill_workers=True)
            self._idle.put(_THIS_PROCESS)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._pools:
                self._pools.pop().shutdown(kill_workers=True)

    def _are_worthwhile(self, jobs: int) -> bool:
        are_enough = jobs >= (2 if self._pools else _WORTHWHILE_JOBS)
        return self.count > 1 and are_enough and _may_have_children()

    def _in_a_process(self, job: Callable[[], Result]) -> Result:
        for _ in range(_ATTEMPTS):
            pool = self._pool()
            try:
                result: Result = job() if pool is _THIS_PROCESS else pool.submit(job).result()
            except BrokenExecutor:
                continue
            except Exception:
                self._idle.put(pool)
                raise
            self._idle.put(pool)
            return result
        raise UsageError(
            f"A worker died {_ATTEMPTS} times on one batch, perhaps for lack of memory. "
            "Try fewer --workers; the finished batches are kept."
        )

    def _pool(self) -> Any:
        # Unlike the standard library's, its processes don't run the user's script again.
        from loky import ProcessPoolExecutor

        with self._lock:
            if self._is_closed:
                raise UsageError("The run was stopped.")
            if not self._idle.empty():
                return self._idle.get()
            threads = dict.fromkeys(_THREAD_SETTINGS, self._threads_each)
            settings = {**_SETTINGS, **threads}
            pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=settings)
            self._pools.append(pool)
            # A pool starts its process for its first job.
            with _ctrl_c_held_back():
                pool.submit(os.getpid)
            return pool


def in_this_process(job: Callable[[], Result]) -> Result:
    return job()


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int | None
) -> list[Result]:
    """Maps `work` over the items. Polars frees the GIL, but runs a small query on one core."""
    if len(items) < 2:
        return list(map(work, items))
    threads = ThreadPoolExecutor(Workers(workers).count)
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def packed(sized: Iterable[tuple[Item, int]], capacity: int) -> Iterator[list[Item]]:
    """Groups the items in order. A group exceeds the capacity only if it has a single item."""
    items: list[Item] = []
    filled = 0
    for item, size in sized:
        if items and filled + size > capacity:
            yield items
            items, filled = [], 0
        items.append(item)
        filled += size
    if items:
        yield items


def collect_seldom() -> None:
    """Makes garbage collection rare: parsed JSON has no cycles, and is slow to search."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def collecting_seldom(job: Callable[[], Result]) -> Result:
    """Runs the job with fewer garbage collections, and then puts the usual rate back."""
    collect_seldom()
    try:
        return job()
    finally:
        gc.set_threshold(*_USUAL_THRESHOLDS)


def _may_have_children() -> bool:
    """A daemon process, such as a worker of the caller's own pool, can't start processes."""
    # Only now, since every command loads this module.
    from multiprocessing import current_process

    return not current_process().daemon


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A new process inherits this, so Ctrl-C can't interrupt it while it loads its modules."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    # If it were started with the worker, it would let Ctrl-C through again.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker never outlives it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
