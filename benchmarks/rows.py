"""What is timed. Each row builds its fleet, and names the programs that run on it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import fleets
from benchmarks.measure import Program

Row = tuple[str, dict[str, Program]]

ROOT = Path(__file__).parent.parent
_GIGABYTE = 1e9
_OURS = (sys.executable, "-m", "ctxrot_pipeline")
_GENERATED = {"swe-bench": "mini-swe-agent", "claude-code-long": "claude-code"}
_CTXROT = """
import sys
from ctxrot import CtxRotStore, analyze_session
store = CtxRotStore(sys.argv[1], read_only=True)
for session in store.get_session_ids():
    analyze_session(store, session)
"""
_PARSE = """
import pathlib, sys, msgspec
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    for line in path.open("rb", 1 << 20):
        msgspec.json.decode(line)
"""


@dataclass(frozen=True)
class Bench:
    work: Path
    traces: Path | None
    scale: float
    python: str
    # Closes what must run until the last row is done.
    stack: ExitStack

    def built(self, name: str, build: Callable[[Path], None]) -> Path:
        place = self.work / f"{'real' if self.traces else 'generated'}-{self.scale:g}" / name
        if not place.exists():
            shutil.rmtree(draft := place.with_name("draft"), ignore_errors=True)
            draft.mkdir(parents=True)
            build(draft / name)
            (draft / name).rename(place)
        return place

    def source(self, name: str) -> Path:
        if self.traces:
            return self.traces / name
        return self.built("seed", partial(fleets.generated, sessions=600)) / _GENERATED.get(
            name, name
        )

    def copies(self, name: str, gigabytes: float, first_copy: int = 0) -> Path:
        source, size = self.source(name), gigabytes * self.scale * _GIGABYTE
        build = partial(fleets.replicated, source, size=size, first_copy=first_copy)
        return self.built(f"{name}-{gigabytes:g}", build)

    def peer(self, name: str, requirement: str, python: str | None = None) -> Path:
        """The folder of its programs."""
        home = self.work / "peers" / name
        if not home.exists():
            subprocess.run([python or self.python, "-m", "venv", home], check=True)
        subprocess.run(
            [home / "bin" / "pip", "install", "--quiet", requirement],
            check=True,
            capture_output=True,
        )
        return home / "bin"

    def run(self, fleet: Path, *options: str | Path, is_cold: bool = True) -> Program:
        output = self.work / "output"
        command = [*_OURS, "run", "--input", fleet, "--output", output, *options]

        def clear() -> None:
            for folder in (output, self.work / "cache" / "inputs"):
                shutil.rmtree(folder, ignore_errors=True)

        return Program(command, [fleet], clear) if is_cold else Program(command, [fleet, output])


def _store(bench: Bench) -> Row:
    count, source = round(5000 * bench.scale), bench.source("swe-bench")
    store = bench.built("store.db", partial(fleets.store_of_completions, source, sessions=count))
    peer = Program(
        [bench.peer("ctxrot", "ctxrot==0.1.2") / "python", "-c", _CTXROT, store], [store]
    )
    return f"A store of {count:,} sessions", {"`run`": bench.run(store), "ctxrot 0.1.2": peer}


def _claude(bench: Bench) -> Row:
    fleet = bench.copies("claude-code-long", 1)
    options = ["--data-dir", str(fleet), "--days", "3000", "--html", str(bench.work / "peer.html")]
    peer = Program(
        [bench.peer("contextrot", "contextrot==2.1.0") / "contextrot", *options], [fleet]
    )
    programs = {"`run`": bench.run(fleet), "contextrot 2.1.0": peer}
    # The generated fleet has no Codex rollouts.
    if bench.traces:
        programs["`run` on as much of Codex"] = bench.run(bench.copies("codex", 1))
    return f"{bench.scale:g} GB of Claude Code", programs


def _validate(bench: Bench) -> Row:
    fleet = bench.copies("opentraces", 1)
    return f"{bench.scale:g} GB of opentraces", {
        "`validate`": Program([*_OURS, "validate", fleet], [fleet]),
        "Parsing alone": Program([sys.executable, "-c", _PARSE, fleet], [fleet]),
    }


def _growth(bench: Bench) -> Row:
    """Below 2 GB, buffers and session pages have not reached their limits, and grow too."""
    return "Like swe-bench", {
        f"{size * bench.scale:g} GB": bench.run(bench.copies("swe-bench", size)) for size in (2, 6)
    }


def _rerun(bench: Bench) -> Row:
    source = "claude-code-long"
    fleet, more = bench.copies(source, 1), bench.copies(source, 0.01, first_copy=90_000)
    analyze: list[str | Path] = [*_OURS, "analyze", "--input", fleet, "--input", more]
    return f"{bench.scale:g} GB of Claude Code", {
        "First run": bench.run(fleet),
        "No change": bench.run(fleet, is_cold=False),
        "1% new": bench.run(fleet, "--input", more, is_cold=False),
        "`analyze`": Program(analyze, [fleet]),
    }


def _short(bench: Bench) -> Row:
    count = round(100_000 * bench.scale)
    build = partial(fleets.short_sessions, count=count)
    ours = bench.run(bench.built("short", partial(build, as_files=False)))
    return f"{count:,} sessions of 3 steps", {
        "`run`": ours,
        "`run`, with a file each": bench.run(
            bench.built("short-files", partial(build, as_files=True))
        ),
    }


def _cluster(bench: Bench) -> Row:
    """The workers are outside the measured tree, and the flow's own Prefect server is in it."""
    from distributed import LocalCluster

    count = round(1_000_000 * bench.scale)
    fleet = bench.built("million", partial(fleets.short_sessions, count=count, as_files=False))
    os.environ["PREFECT_HOME"] = str(bench.work / "prefect")
    cluster = LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    address = bench.stack.enter_context(cluster).scheduler_address
    return f"{count:,} sessions of 3 steps", {
        "`run --dask`, on two workers": bench.run(fleet, "--dask", address)
    }


def _long(bench: Bench) -> Row:
    steps, characters = round(20_000 * bench.scale), round(5e6 * bench.scale)
    builds = {
        f"{steps:,} varied steps": partial(fleets.long_session, steps=steps, is_loop=False),
        "As one loop": partial(fleets.long_session, steps=steps, is_loop=True),
        f"Two {characters / 1e6:g} MB replies": partial(
            fleets.huge_completions, characters=characters
        ),
    }
    return "One session", {
        name: bench.run(bench.built(f"long-{number}.json", build))
        for number, (name, build) in enumerate(builds.items())
    }


def _replay(bench: Bench) -> Row:
    fleet, window = bench.source("swe-bench"), ("--context-window", "64000")
    return "swe-bench itself", {
        "`run --no-replay`": bench.run(fleet, *window, "--no-replay"),
        "`run`": bench.run(fleet, *window),
        "Three scores in plain Python": Program(
            [sys.executable, "-m", "benchmarks.plain_scores", fleet]
        ),
    }


def _start(bench: Bench) -> Row:
    samples = ROOT / "sample_traces"
    return "Start-up", {
        "`run` on sample_traces": bench.run(samples),
        "`--help`": Program([*_OURS, "--help"]),
    }


ROWS: dict[str, Callable[[Bench], Row]] = {
    "store": _store,
    "claude": _claude,
    "validate": _validate,
    "growth": _growth,
    "rerun": _rerun,
    "short": _short,
    "cluster": _cluster,
    "long": _long,
    "replay": _replay,
    "start": _start,
}
