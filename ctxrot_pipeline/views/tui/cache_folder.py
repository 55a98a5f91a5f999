"""A cache for the browser alone, so that it never locks or changes a report's folder."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.runtime.cache.memo import digest
from ctxrot_pipeline.runtime.workspace import Workspace, open_workspace, remove, user_cache

_INPUTS_KEPT = 5


@contextmanager
def own_workspace(config: RunConfig) -> Iterator[Workspace]:
    """One for each set of inputs. If it is in use or can't be written, a temporary one."""
    folder = user_cache() / "tui" / f"{digest(list(map(bytes, config.inputs))):016x}"
    with ExitStack() as stack:
        try:
            space = stack.enter_context(open_workspace(folder))
            _drop_old_ones(folder)
        except UsageError:
            spare = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            space = stack.enter_context(open_workspace(Path(spare)))
        yield space


def borrow(cache: Path, output: Path) -> None:
    """Start an empty cache from a run's. Checksums rule out what that run changes meanwhile."""
    if not any(cache.iterdir()):
        with suppress(OSError):
            shutil.copytree(Workspace(output, "").cache / cache.name, cache, dirs_exist_ok=True)


def _drop_old_ones(current: Path) -> None:
    with suppress(OSError):
        current.touch()
        folders = sorted(current.parent.iterdir(), key=lambda each: each.stat().st_mtime)
        for old in folders[:-_INPUTS_KEPT]:
            # The lock spares one that another browser has open.
            with suppress(UsageError), open_workspace(old):
                remove(old)
