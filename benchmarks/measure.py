"""Timing a command as a whole process, with the peak memory of its process tree."""

import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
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
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, peaks = zip(*runs, strict=True)
        print(
            f"| {name} | {statistics.median(seconds):.1f} s | {min(seconds):.1f} to "
            f"{max(seconds):.1f} s | {max(peaks) / 1e6:.0f} MB |"
        )
