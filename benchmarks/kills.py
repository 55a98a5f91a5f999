"""Kill runs at random moments, and check what each leaves and what the next run makes of it."""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from ctxrot_pipeline.config import OWN_FOLDER, RunConfig
from ctxrot_pipeline.pipeline import pipeline
from ctxrot_pipeline.runtime.executors import LocalExecutor

_SAMPLES = Path(__file__).parent.parent / "sample_traces"
_FILES = ("mini-swe-agent/*005*", "claude-code/*/fb9*.jsonl", "mini-swe-agent/*020*", "otel/d5*")
# The share of each file's lines that is there. Between inputs, files come, grow, shrink and go.
_INPUTS = ((1, 0.5, 0, 0), (1, 1, 0, 0), (1, 0.7, 1, 0), (0, 1, 1, 1))
# These tell of the run and of the ones before it, and not of the input.
_OF_THE_RUN = ("run_id", "created_at", "batches", "comparison", "new_cost_alerts")
_RUN_ID = re.compile(r"\brun (\d{8}T[\w-]+)")
_ENDINGS = {".html": "</html>", ".svg": "-->", ".md": "."}
_LOOK_SECONDS, _LONGEST_SECONDS = 0.001, 300


@dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    tables: dict[str, pl.DataFrame]

    @classmethod
    def read(cls, folder: Path) -> "Result":
        summary = json.loads((folder / "summary.json").read_bytes())
        return cls(
            {key: value for key, value in summary.items() if key not in _OF_THE_RUN},
            {path.name: pl.read_parquet(path) for path in (folder / "tables").iterdir()},
        )

    def require_same(self, right: "Result") -> None:
        _require(self.summary == right.summary, "the summary differs from a fresh run's")
        _require(self.tables.keys() == right.tables.keys(), "a table is missing or left over")
        for name, table in self.tables.items():
            assert_frame_equal(table, right.tables[name])


def run_ids(folder: Path) -> dict[str, str]:
    """The run that wrote each published file. It raises on one that is not whole.

    The input differs from one killed run to the next, so none takes over another's tables.
    """
    ids = {}
    for path in (*folder.glob("*.*"), *folder.glob("tables/*"), *folder.glob("charts/*")):
        name = path.relative_to(folder).as_posix()
        if path.suffix == ".parquet":
            pl.read_parquet(path)
            ids[name] = pl.read_parquet_metadata(path)["run_id"]
        elif path.suffix == ".json":
            ids[name] = json.loads(path.read_bytes())["run_id"]
        elif name != OWN_FOLDER:
            text = path.read_text("utf-8").rstrip()
            _require(text.endswith(_ENDINGS[path.suffix]), f"{name} is cut")
            ids[name] = _RUN_ID.findall(text)[-1]
    for path in folder.glob("history/[!.]*"):
        json.loads(path.read_bytes())
    return ids


class Trial:
    """One input folder and one output folder, which goes through every kill."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.dice, self.traces, self.output = Random(seed), folder / "traces", folder / "out"
        self.current = self.output / OWN_FOLDER / "current"
        self.scratch = self.output / OWN_FOLDER / "scratch"
        self.traces.mkdir()
        self.fresh = []
        for self.input in range(len(_INPUTS)):
            self._write_input()
            self._finish(right := folder / f"fresh-{self.input}")
            self.fresh.append(Result.read(right))
        self._finish(self.output)
        # How long each part of a run takes on this machine, as last seen.
        self.seconds: dict[str, float] = {}
        for part in ("working", "publishing"):
            self.kill_one(part)

    def kill_one(self, part: str) -> bool:
        """False if the part was over first, which then sets the range of later delays."""
        self.before = self.input
        self.input = self.dice.choice([n for n in range(len(_INPUTS)) if n != self.before])
        self._write_input()
        self.earlier = run_ids(self.output)
        share, is_fresh = self.dice.random(), self.dice.random() < 0.1
        summary, was = self.scratch / "staged" / "summary.json", self.current.readlink()

        def is_publishing() -> bool:
            return summary.exists() or self.current.readlink() != was

        begun, over = {
            "working": (self.scratch.exists, is_publishing),
            "publishing": (is_publishing, lambda: not self.scratch.exists()),
        }[part]
        command = [sys.executable, "-m", "ctxrot_pipeline", "run", "--tokenizer", "chars"]
        command += ["-i", str(self.traces), "-o", str(self.output)]
        command += ["--cache", str(_cache_of(self.output)), *(["--fresh"] if is_fresh else [])]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as run:
            try:
                _wait(lambda: begun() or run.poll() is not None, _LONGEST_SECONDS)
                started = time.monotonic()
                delay = share * self.seconds[part] if part in self.seconds else _LONGEST_SECONDS
                if _wait(lambda: over() or run.poll() is not None, delay):
                    self.seconds[part] = time.monotonic() - started
                    if run.wait(_LONGEST_SECONDS):
                        raise SystemExit("A run failed without being killed.")
            finally:
                if run.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(run.pid, signal.SIGKILL)
        # Without this, one quick run would keep all later kills from the end of the part.
        self.seconds[part] *= 1.03
        return run.returncode == -signal.SIGKILL

    def check(self) -> str:
        """Returns what the kill left."""
        whole, shown = run_ids(self.current), run_ids(self.output)
        _require(len(set(whole.values())) == 1, "current holds files of several runs")
        old, latest = self.earlier["summary.json"], whole["summary.json"]
        _require(whole.keys() & self.earlier.keys() <= shown.keys(), "a published file is gone")
        _require(set(shown.values()) <= {old, latest}, "a file is of neither run")
        if shown["summary.json"] == latest:
            _require(whole.items() <= shown.items(), "the summary came before another file")
        Result.read(self.current).require_same(
            self.fresh[self.before if latest == old else self.input]
        )
        self._finish(self.output)
        Result.read(self.output).require_same(self.fresh[self.input])
        _require(run_ids(self.output) == run_ids(self.current), "the next run left old files")
        _require(not self.scratch.exists(), "the next run left its scratch folder")
        if latest == old:
            return "The earlier run"
        return "The new run" if shown == whole else "The new run in current, not yet all published"

    def start_over(self) -> None:
        shutil.rmtree(self.output)
        self._finish(self.output)

    def _finish(self, output: Path) -> None:
        """In this process, which saves the seconds of starting one."""
        config = RunConfig((self.traces,), output, tokenizer="chars", cache=_cache_of(output))
        pipeline(config, LocalExecutor(workers=1))

    def _write_input(self) -> None:
        for pattern, share in zip(_FILES, _INPUTS[self.input], strict=True):
            source = next(_SAMPLES.glob(pattern))
            lines, path = source.read_bytes().splitlines(keepends=True), self.traces / source.name
            data = b"".join(lines[: round(len(lines) * share)])
            if not data:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != data:
                path.write_bytes(data)


def _cache_of(output: Path) -> Path:
    """One for each output folder, so that a fresh run shares nothing with the killed ones."""
    return output.with_name(f"{output.name}-cache")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_LOOK_SECONDS)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    found: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder).resolve(), options.seed)
        for number in range(options.kills):
            # Publishing takes little of a run's time, but there a kill can do most harm.
            part = ("working", "publishing")[number % 2]
            while not trial.kill_one(part):
                pass
            try:
                left = trial.check()
            except Exception as error:
                left = f"FAILED: {error!r}"
                trial.start_over()
            found[part, left] += 1
            print(f"{number + 1}: {part}: {left}", file=sys.stderr)
    print("| Killed while | Left | Kills |\n|---|---|--:|")
    for (part, left), count in sorted(found.items()):
        print(f"| {part} | {left} | {count} |")
    sys.exit(any(left.startswith("FAILED") for _, left in found))


if __name__ == "__main__":
    main()
