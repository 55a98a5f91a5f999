"""The files that a call touched, and whether they lie in the working directory."""

import posixpath
import re
from functools import lru_cache

import msgspec

from ctxrot_pipeline.config.tool_map import Effect

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_HOME = re.compile(r"/(?:home|Users)/[^/]+|/root(?![^/])")
_NO_PLAIN_PATH = re.compile(r"[\n$`]|://")
# A git worktree within its repository is the same project.
_WORKTREE = re.compile(r"/\.(?:claude/)?worktrees/.*")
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
    if directory and not _is_absolute(path):
        path = f"{directory}/{path}"
    if len(path := posixpath.normpath(path)) > _LONGEST_PATH:
        return None
    return path[0].upper() + path[1:] if _DRIVE.match(path) else path


@lru_cache(maxsize=4096)
def scope(path: str, directory: str | None, system_paths: tuple[str, ...]) -> str | None:
    """`inside`, `outside` or `system`; None where that takes a directory that we don't know."""
    project = _WORKTREE.sub("", directory or "").rstrip("/")
    if directory and f"{path}/".startswith(f"{project}/"):
        return "inside"
    if _folders(system_paths).search(path):
        return "system"
    if not _is_absolute(path):
        return "outside" if f"{path}/".startswith("../") else "inside"
    return "outside" if directory else None


@lru_cache(maxsize=8)
def _folders(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """`*` stays within one name, and a pattern that starts with `*/` matches at any depth."""

    def translated(pattern: str) -> str:
        start, rest = ("", pattern[1:]) if pattern.startswith("*/") else ("^", pattern)
        return start + re.escape(rest.rstrip("/")).replace(r"\*", "[^/]*") + "(?:/|$)"

    return re.compile("|".join(map(translated, patterns)))


def _is_absolute(path: str) -> bool:
    return path.startswith(("/", "~")) or bool(_DRIVE.match(path))
