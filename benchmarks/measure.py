"""Timing commands as whole processes, with the peak memory of each one's process tree."""

import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Program:
    command: Sequence[str | Path]
    inputs: Sequence[Path] = ()
    # Not timed.
    prepare: Callable[[], object] = lambda: None
    stdin: bytes = b""


def time_once(program: Program) -> tuple[float, int, int]:
    """Seconds, and the peak resident bytes of the whole tree and of its first process.

    Pages that processes share count once for each.
    """
    program.prepare()
    _into_page_cache(program.inputs)
    sizes, ended, started = [[0]], threading.Event(), time.perf_counter()
    process = subprocess.Popen(program.command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def sample() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):
                tree = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                sizes.append([each.memory_info().rss for each in tree])

    threading.Thread(target=sample).start()
    try:
        process.communicate(program.stdin)
    finally:
        ended.set()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, program.command)
    return time.perf_counter() - started, max(map(sum, sizes)), max(each[0] for each in sizes)


def _into_page_cache(inputs: Sequence[Path]) -> None:
    """So that no program is timed on the disk, and its rival on memory."""
    for path in (path for each in inputs for path in (each, *each.rglob("*")) if path.is_file()):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def compare(work: str, programs: Mapping[str, Program], repeats: int) -> None:
    """In turn, so that a slow spell of the machine falls on all. Ratios are to the first."""
    rounds = [[time_once(each) for each in programs.values()] for _ in range(repeats)]
    first = statistics.median(each[0][0] for each in rounds)
    for name, runs in zip(programs, zip(*rounds, strict=True), strict=True):
        times, sizes, own_sizes = zip(*runs, strict=True)
        median = statistics.median(times)
        print(
            f"| {work} | {name} | {median:,.2f} s | {min(times):,.2f} to {max(times):,.2f} | "
            f"{median / first:.2f} | {max(sizes) / 1e6:,.0f} MB | {max(own_sizes) / 1e6:,.0f} MB |",
            flush=True,
        )
        work = ""


def print_rows(
    names: Iterable[str], rounds: Sequence[Sequence[tuple[float, int]]], time_unit: str
) -> None:
    """Each round holds a time and a size in bytes for each name."""
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        times, sizes = zip(*runs, strict=True)
        print(
            f"| {name} | {statistics.median(times):.2f} {time_unit} | {min(times):.2f} to "
            f"{max(times):.2f} {time_unit} | {max(sizes) / 1e6:.1f} MB |"
        )
