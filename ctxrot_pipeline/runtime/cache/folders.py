"""Where the cache lies. Each set of inputs has a folder of its own, which all commands share."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.files import DRAFTS, PRIVATE_FILE, make_private, remove, write_atomically
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.runtime.cache.memo import Memo, digest, sealed, unsealed

# So that commands with different settings don't undo each other's work.
_VERSIONS_KEPT = 3
_UNUSED_SECONDS = 30 * 86_400
# It holds the size of its folder, and its time is that of the folder's last use.
_SIZE_FILE = "size"
_INPUTS_FILE = "inputs"
# These quote sessions, and are of no use for any other set of inputs.
_OF_ONE_INPUT = ("fleet.memo", "report.memo", "usage-*.memo")


def user_cache() -> Path:
    return Path(os.environ.get("CTXROT_CACHE") or user_cache_path("ctxrot-pipeline"))


def usable_root(named: Path | None) -> Path:
    """A job whose home folder is read-only, as in many containers, gets a temporary cache."""
    if named:
        return named.absolute()
    with suppress(OSError):
        if os.access(make_private(user_cache() / "inputs"), os.W_OK):
            return user_cache().absolute()
    return _temporary_root()


@cache
def _temporary_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="ctxrot-cache-"))
    atexit.register(remove, root)
    return root


def private_folder(config: RunConfig) -> Path:
    """A folder for what belongs to an output, but must not be sent. It is never trimmed."""
    root = usable_root(config.cache)
    return root / "outputs" / f"{digest(bytes(config.output.resolve())):016x}"


@dataclass(frozen=True)
class InputCache:
    folder: Path

    @classmethod
    def of(cls, config: RunConfig) -> "InputCache":
        name = digest(sorted(set(map(bytes, config.inputs))))
        return cls(usable_root(config.cache) / "inputs" / f"{name:016x}")

    @property
    def mirror(self) -> Path:
        """The copies of a bucket's objects."""
        return self.folder / "mirror"

    @property
    def lock(self) -> FileLock:
        return FileLock(self.folder.with_suffix(".lock"))

    def memo(self, name: str, version: int) -> Memo:
        return Memo(self.folder / f"{name}.memo", version)

    def stage_folder(self, stage: str, version: int) -> Path:
        """Clears away the stage's versions that were used longest ago."""
        folder = self.folder / stage / f"{version:016x}"
        for each in (folder.parent, folder):
            if not each.is_dir():
                remove(each)
            make_private(each)
        folder.touch()
        others = [each for each in folder.parent.iterdir() if each != folder]
        for old in sorted(others, key=os.path.getmtime, reverse=True)[_VERSIONS_KEPT - 1 :]:
            remove(old)
        return folder

    def note_size(self) -> int:
        size = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
        note = self.folder / _SIZE_FILE
        note.touch(PRIVATE_FILE)
        note.write_text(str(size))
        return size

    def last_use_and_size(self) -> tuple[float, int]:
        """A command that was killed has left no note, so its folder is measured now."""
        note = self.folder / _SIZE_FILE
        with suppress(OSError, ValueError):
            return note.stat().st_mtime, int(note.read_text())
        return time.time(), self.note_size()


@contextmanager
def open_cache(config: RunConfig, on_wait: Callable[[], object]) -> Iterator[InputCache]:
    """Waits until no other command is using it."""
    own = InputCache.of(config)
    lock = own.lock
    with explaining_cache_faults(config):
        make_private(own.folder.parent)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    try:
        with explaining_cache_faults(config):
            for leftover in [own.folder] if config.fresh else own.folder.glob(DRAFTS):
                remove(leftover)
            if not own.folder.is_dir():
                _start(own, config)
            make_private(own.folder)
        yield own
    finally:
        with suppress(OSError):
            _trim(own, config.limits.cache_bytes)
        lock.release()


@contextmanager
def small_memo(source: Path, config: RunConfig) -> Iterator[Memo]:
    """A memo of what is worked out from one file and the prices. It needs no lock."""
    cache = InputCache.of(replace(config, inputs=(source,)))
    # Asking for the library's version would take longer than all that the memo saves.
    price_list = find_spec("genai_prices")
    installed = price_list and price_list.origin and Path(price_list.origin).stat().st_ctime_ns
    memo = cache.memo("prices", digest(__version__, installed, repr(config.models)))
    yield memo
    with suppress(OSError):
        make_private(cache.folder)
        memo.save()


@contextmanager
def explaining_cache_faults(config: RunConfig) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The cache in {path_text(usable_root(config.cache))} can't be written: "
            f"{error.strerror or error}. Name another place with --cache."
        ) from error


def _start(new: InputCache, config: RunConfig) -> None:
    """Fills a new cache from the one that shares most inputs, so that only new ones are read.

    That cache is not locked. Its files never change, and their checksums show any that go missing.
    """
    inputs = {path_text(path) for path in config.inputs}
    others = {} if config.fresh else _inputs_by_cache(new.folder.parent)
    shared = {folder: _overlap(inputs, theirs) for folder, theirs in others.items()}
    make_private(new.folder)
    if any(shared.values()):
        with suppress(OSError):
            nearest = max(shared, key=shared.__getitem__)
            left_out = shutil.ignore_patterns(_SIZE_FILE, new.mirror.name, *_OF_ONE_INPUT)
            shutil.copytree(nearest, new.folder, False, left_out, os.link, dirs_exist_ok=True)
    write_atomically(new.folder / _INPUTS_FILE, sealed(inputs), PRIVATE_FILE)


def _inputs_by_cache(caches: Path) -> dict[Path, set[str]]:
    notes = caches.glob(f"*/{_INPUTS_FILE}")
    return {note.parent: unsealed(note, set[str]) or set() for note in notes}


def _overlap(first: set[str], second: set[str]) -> int:
    """How many inputs of each set are in the other, or lie within one that is."""

    def covered(inputs: set[str], others: set[str]) -> int:
        return sum(not others.isdisjoint([each, *map(str, Path(each).parents)]) for each in inputs)

    return covered(first, second) + covered(second, first)


def _trim(in_use: InputCache, limit: int) -> None:
    """Removes the other inputs' folders that are long unused, or that pass the limit."""
    total = in_use.note_size()
    folders = (each for each in in_use.folder.parent.iterdir() if each.is_dir())
    others = [InputCache(each) for each in folders if each != in_use.folder]
    uses = {each: each.last_use_and_size() for each in others}
    for other in sorted(others, key=uses.__getitem__, reverse=True):
        last_use, size = uses[other]
        if total + size <= limit and time.time() - last_use < _UNUSED_SECONDS:
            total += size
        else:
            _forget(other)


def forget_all_that_read(source: Path, named_root: Path | None) -> None:
    """Removes the caches of this file, alone or among other inputs, and of the folders above it."""
    for root in {usable_root(None), usable_root(named_root)}:
        for folder, inputs in _inputs_by_cache(root / "inputs").items():
            if _overlap({path_text(source)}, inputs):
                _forget(InputCache(folder))


def _forget(unwanted: InputCache) -> None:
    """Removes the folder, unless a command is using it."""
    lock = unwanted.lock
    with suppress(Timeout, OSError), lock.acquire(blocking=False):
        remove(unwanted.folder)
        Path(lock.lock_file).unlink()
