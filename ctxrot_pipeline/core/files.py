"""Writing and removing our own files."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
# The names under which `replacing` writes.
DRAFTS = ".*." + "[0-9a-f]" * 32
_USUAL_FILE = 0o666


@contextmanager
def replacing(path: Path, mode: int = _USUAL_FILE) -> Iterator[IO[bytes]]:
    """Opens a draft that takes the file's place when it is whole. A failure keeps the old file.

    `mode` is for a new file. One that exists keeps its permissions.
    """
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.touch(mode)
        with draft.open("wb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, mode: int = _USUAL_FILE) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode) as stream:
        stream.write(data)


def make_private(folder: Path) -> Path:
    """Creates the folder if it is missing, and lets only its owner in."""
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    # A folder that was restored from an archive may have lost its permissions.
    if folder.stat().st_mode & 0o777 != PRIVATE_FOLDER:
        folder.chmod(PRIVATE_FOLDER)
    return folder


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
