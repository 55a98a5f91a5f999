"""The output folder: a scratch area inside it for one run, and publishing from there."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from ctxrot_pipeline.errors import UsageError

SUMMARY_FILE = "summary.json"
CHARTS_FOLDER = "charts"
DIAGNOSES_FOLDER = "diagnoses"

_CHART_NAME = re.compile(r"(growth-(\d+|fleet)|rot-curve|by-day)\.svg")


@dataclass(frozen=True)
class Workspace:
    output: Path
    scratch: Path

    @property
    def batches(self) -> Path:
        return self.scratch / "batches"

    @property
    def staged(self) -> Path:
        """Laid out as the output folder will be."""
        return self.scratch / "staged"

    @property
    def tables(self) -> Path:
        return self.staged / "tables"

    def publish(self) -> None:
        """Replace each file atomically, the summary last, and touch none that isn't ours."""
        for chart in (self.output / CHARTS_FOLDER).glob("*.svg"):
            is_stale = not (self.staged / CHARTS_FOLDER / chart.name).exists()
            if is_stale and _CHART_NAME.fullmatch(chart.name):
                chart.unlink()
        # A CSV file from an earlier run would pass for this one's.
        for table in self.tables.glob("*.parquet"):
            (self.output / "tables" / f"{table.stem}.csv").unlink(missing_ok=True)
        staged = [path for path in self.staged.rglob("*") if path.is_file()]
        for path in sorted(staged, key=lambda path: path.name == SUMMARY_FILE):
            target = self.output / path.relative_to(self.staged)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)


def user_cache() -> Path:
    return Path(os.environ.get("CTXROT_CACHE") or user_cache_path("ctxrot-pipeline"))


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash there is the whole file, or what was there before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def open_workspace(output: Path) -> Iterator[Workspace]:
    is_new = not output.exists()
    try:
        output.mkdir(parents=True, exist_ok=True)
        # Inside the output folder, so that publishing is a rename within one file system.
        scratch = Path(tempfile.mkdtemp(prefix=".run-", dir=output))
        try:
            yield Workspace(output, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"The output folder {output} can't be written: {cause}.") from error
    finally:
        if is_new:
            # Succeeds only if the run left nothing in it.
            with suppress(OSError):
                output.rmdir()
