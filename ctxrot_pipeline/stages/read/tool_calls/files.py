"""The files that a call touched."""

import posixpath
import re
from functools import lru_cache

import msgspec

from ctxrot_pipeline.config.tool_map import Effect

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_HOME = re.compile(r"/(?:home|Users)/[^/]+|/root(?![^/])")
_NO_PLAIN_PATH = re.compile(r"[\n$`]|://")
_LONGEST_PATH = 1024


class Access(msgspec.Struct):
    effect: Effect
    path: str
    # The lines that a read showed. No first line: some unknown part. No last line: to the end.
    first_line: int | None = None
    last_line: int | None = None


@lru_cache(maxsize=4096)
def resolved(path: str, directory: str | None) -> str | None:
    """One spelling for one file. None where only the shell could tell, or it is no path."""
    if not path or path == "-" or len(path) > _LONGEST_PATH or _NO_PLAIN_PATH.search(path):
        return None
    if _DRIVE.match(path) or _DRIVE.match(directory or ""):
        path = path.replace("\\", "/")
    if path.startswith("~/") and (home := _HOME.match(directory or "")):
        path = home[0] + path[1:]
    if directory and not is_absolute(path):
        path = f"{directory}/{path}"
    if len(path := posixpath.normpath(path)) > _LONGEST_PATH:
        return None
    return path[0].upper() + path[1:] if _DRIVE.match(path) else path


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "~")) or bool(_DRIVE.match(path))
