"""What is timed. Each row builds its fleet, and names the programs that run on it."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import fleets
from benchmarks.measure import Program, time_once

Row = tuple[str, dict[str, Program]]

ROOT = Path(__file__).parent.parent
_GIGABYTE = 1e9
_OURS = (sys.executable, "-m", "ctxrot_pipeline")
_CCUSAGE = "@ccusage/ccusage-linux-x64"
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


def _growing_fleet(bench: Bench, gigabytes: float) -> tuple[Path, Callable[[], None]]:
    """A folder laid out as Claude Code's, and a function that adds a new session to it."""
    source, fleet = bench.source("claude-code-long"), bench.work / "claude" / "projects"
    shutil.rmtree(fleet.parent, ignore_errors=True)
    shutil.copytree(bench.copies("claude-code-long", gigabytes), fleet, copy_function=os.link)
    numbers = itertools.count(90_000)
    return fleet, lambda: fleets.replicated(source, fleet, size=1, first_copy=next(numbers))


def _rerun(bench: Bench) -> Row:
    fleet, add_session = _growing_fleet(bench, 1)
    again = bench.run(fleet, is_cold=False)
    return f"{bench.scale:g} GB of Claude Code", {
        "First run": bench.run(fleet),
        "No change": again,
        "One new session": replace(again, prepare=add_session),
        "`analyze`": Program([*_OURS, "analyze", "--input", fleet], [fleet]),
    }


def _usage(bench: Bench, gigabytes: float) -> Row:
    fleet, _ = _growing_fleet(bench, gigabytes)
    home = bench.work / "peers" / "ccusage"
    npm = ["npm", "install", "--silent", "--prefix", str(home), f"{_CCUSAGE}@20.0.24"]
    subprocess.run(npm, check=True)
    (ccusage := home / "node_modules" / _CCUSAGE / "bin" / "ccusage").chmod(0o755)
    peer = [
        "env",
        f"CLAUDE_CONFIG_DIR={fleet.parent}",
        str(ccusage),
        "claude",
        "daily",
        "--offline",
    ]
    ours = Program([*_OURS, "usage", "--input", fleet], [fleet])
    lines = max(fleet.rglob("*.jsonl"), key=os.path.getsize).read_bytes().splitlines(keepends=True)
    # Under ids of its own, since it would otherwise be a duplicate.
    lines = [re.sub(rb'c\d+"', b'c99999"', line) for line in lines]
    lengths = itertools.count(len(lines) // 2, 10)

    def grow() -> None:
        (fleet / "copy-00000" / "growing.jsonl").write_bytes(b"".join(lines[: next(lengths)]))

    time_once(ours)
    return f"{gigabytes * bench.scale:g} GB of Claude Code", {
        "ccusage 20.0.24": Program(peer, [fleet]),
        "`usage`, with nothing new": ours,
        "`usage`, after a transcript grew": replace(ours, prepare=grow),
    }


def _status(bench: Bench) -> Row:
    source = bench.source("claude-code-long")
    transcript = bench.built("4-mb.jsonl", partial(fleets.one_transcript, source, size=4e6))
    sent = json.dumps({"transcript_path": str(transcript)}).encode()
    ours = Program([*_OURS, "statusline"], [transcript], stdin=sent)
    forget = partial(shutil.rmtree, bench.work / "cache" / "inputs", ignore_errors=True)
    return "A transcript of 4 MB", {
        "`--help`": Program([*_OURS, "--help"]),
        "`statusline`, without its prices": replace(ours, prepare=forget),
        "`statusline`": ours,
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


def _huge(bench: Bench) -> Row:
    size, programs = 2e8 * bench.scale, {}
    # The generated fleet has no Codex rollouts.
    sources = {"Claude Code": "claude-code-long"} | ({"Codex": "codex"} if bench.traces else {})
    for agent, source in sources.items():
        build = partial(fleets.one_transcript, bench.source(source), size=size)
        programs[f"`run`, of {agent}"] = bench.run(bench.built(f"huge-{source}.jsonl", build))
    return f"One session of {size / 1e6:g} MB", programs


def _tui(bench: Bench) -> Row:
    count, source = round(10_000 * bench.scale), bench.source("swe-bench")
    store = bench.built("tui.db", partial(fleets.store_of_completions, source, sessions=count))
    until_listed = [sys.executable, "-m", "benchmarks.until_shown", f"{count:,} sessions"]
    ours = Program([*until_listed, *_OURS, "tui", "--input", store], [store])
    time_once(ours)
    return f"A store of {count:,} sessions, from the cache", {"`tui`, until it lists them": ours}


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
    "usage": partial(_usage, gigabytes=1),
    "usage-10": partial(_usage, gigabytes=10),
    "status": _status,
    "short": _short,
    "cluster": _cluster,
    "long": _long,
    "huge": _huge,
    "tui": _tui,
    "replay": _replay,
    "start": _start,
}
