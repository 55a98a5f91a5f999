"""The output folder: its lock, and the places within it for the cache and for each run."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ctxrot_pipeline.config import OWN_FOLDER
from ctxrot_pipeline.core.errors import NothingToReportError, UsageError
from ctxrot_pipeline.core.replacing import replacing

SUMMARY_FILE = "summary.json"
CHARTS_FOLDER = "charts"
SESSIONS_FOLDER = "sessions"
DIAGNOSES_FOLDER = "diagnoses"
HISTORY_FOLDER = "history"
_RUN_ID = "%Y%m%dT%H%M%S-%f"
# The names under which `write_atomically` writes.
_DRAFTS = ".*." + "[0-9a-f]" * 32


@dataclass(frozen=True)
class Workspace:
    output: Path
    run_id: str

    @property
    def own(self) -> Path:
        return self.output / OWN_FOLDER

    @property
    def cache(self) -> Path:
        return self.own / "cache"

    @property
    def scratch(self) -> Path:
        return self.own / "scratch"

    @property
    def staged(self) -> Path:
        """Laid out as the output folder will be."""
        return self.scratch / "staged"

    @property
    def tables(self) -> Path:
        return self.staged / "tables"

    def stage_folder(self, stage: str, version: int) -> Path:
        return self.cache / f"{stage}-{version:016x}"

    def stage_cache(self, stage: str, version: int) -> Path:
        """Its other versions are cleared away."""
        folder = self.stage_folder(stage, version)
        for other in self.cache.glob(f"{stage}-*"):
            if other != folder or not other.is_dir():
                remove(other)
        folder.mkdir(exist_ok=True)
        return folder


def user_cache() -> Path:
    return Path(os.environ.get("CTXROT_CACHE") or user_cache_path("ctxrot-pipeline"))


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash there is the whole file, or what was there before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as stream:
        stream.write(data)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def open_workspace(output: Path, fresh: bool = False) -> Iterator[Workspace]:
    workspace = Workspace(output, datetime.now(UTC).strftime(_RUN_ID))
    is_new = not os.path.lexists(output)
    try:
        workspace.own.mkdir(parents=True, exist_ok=True)
        with _locked(workspace):
            if fresh or not workspace.cache.is_dir():
                remove(workspace.cache)
            workspace.cache.mkdir(exist_ok=True)
            for leftover in _leftovers(workspace):
                remove(leftover)
            if not (ignore := workspace.own / ".gitignore").exists():
                # The cache is large, and holds text from the traces.
                write_atomically(ignore, b"*\n")
            workspace.tables.mkdir(parents=True)
            try:
                yield workspace
            except NothingToReportError:
                if is_new:
                    remove(workspace.own)
                    with suppress(OSError):
                        output.rmdir()
                raise
            finally:
                remove(workspace.scratch)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"The output folder {output} can't be written: {cause}.") from error


def _leftovers(workspace: Workspace) -> list[Path]:
    """What a killed run can leave behind."""
    drafts = (
        path
        for folder in (workspace.own, workspace.output / HISTORY_FOLDER)
        for path in folder.glob(_DRAFTS)
    )
    return [workspace.scratch, *workspace.cache.glob(".*"), *drafts]


@contextmanager
def _locked(workspace: Workspace) -> Iterator[None]:
    """The system drops the lock with its process, so a dead run's never blocks."""
    lock, holder = FileLock(workspace.own / "lock"), workspace.own / "holder"
    try:
        lock.acquire(blocking=False)
    except Timeout:
        who = ""
        with suppress(OSError, ValueError):
            who = f" ({holder.read_text()})"
        raise UsageError(
            f"Another run is writing to {workspace.output}{who}; "
            "wait for it, or choose another --output."
        ) from None
    try:
        holder.write_text(
            f"run {workspace.run_id}, process {os.getpid()} on {socket.gethostname()}"
        )
        yield
    finally:
        lock.release()
