"""Timing a command as a whole process, with the peak memory of its process tree."""

import statistics
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import psutil

_SAMPLE_SECONDS = 0.02


def time_once(command: Sequence[str]) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in tree))
        time.sleep(_SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak


def compare(commands: Mapping[str, Sequence[str]], repeats: int) -> None:
    """Run the commands in turn, so that a slow spell of the machine falls on all of them."""
    rounds = [[time_once(command) for command in commands.values()] for _ in range(repeats)]
    print("| Program | Median time | Range | Peak memory |\n|---|--:|--:|--:|")
    print_rows(commands, rounds, "s")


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
