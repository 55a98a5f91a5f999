"""Whether a path is part of a session's work, or lies off it."""

import posixpath
import re
from functools import cached_property, lru_cache
from itertools import islice

from ctxrot_pipeline.core.worktrees import is_in_same_repository, main_folder
from ctxrot_pipeline.stages.read.tool_calls.files import is_absolute, resolved
from ctxrot_pipeline.traces.model import Session

_PATH = re.compile(r"(?<![\w:/.~-])(?:~|\.\.|[A-Za-z]:)?(?:[/\\][\w.-]+)+")
# Latin letters apart from others, since Chinese and Japanese put no space around a name.
_NAME_PART = re.compile(r"[a-z0-9]{2,}|[^\W_a-z0-9]{2,}")
_MOST_PATHS = 200


class PathScopes:
    def __init__(self, session: Session, system_paths: tuple[str, ...]) -> None:
        self._session, self._system_folders = session, _folders(system_paths)
        self._directory = resolved(session.working_directory or "", None)

    def scope(self, path: str) -> str | None:
        """`inside`, `system`, `asked` or `outside`. None if the working directory is unknown."""
        directory = self._directory
        if directory and (_lies_in(path, directory) or _lies_in(path, main_folder(directory))):
            return "inside"
        if self._system_folders.search(path):
            return "system"
        if not is_absolute(path) and not _lies_in(path, ".."):
            return "inside"
        if is_absolute(path) and not directory:
            return None
        if path == "~" or _lies_in(directory or "", path):
            # A search from a folder above the project is no work on another one.
            return "system"
        is_worktree = f"{path}/".startswith(self._worktrees)
        if is_worktree or (directory and is_in_same_repository(path, directory)):
            return "inside"
        return "asked" if self._is_asked_for(path) else "outside"

    def _is_asked_for(self, path: str) -> bool:
        """Whether the user gave the path, or named a folder in which it leaves the project."""
        shared = posixpath.commonprefix([f"{path}/", f"{self._directory}/"]).rfind("/") + 1
        names = path[shared:].split("/")[:-1][:2] or [path[shared:]]
        is_named = any(map(self._was_named, names))
        return is_named or f"{path}/".startswith(self._users_paths)

    def _was_named(self, folder: str) -> bool:
        """Working in `farm-shop`, people say "the barn API" for a folder `farm-barn-api`."""
        parts = set(_NAME_PART.findall(folder.lower()))
        telling = parts - set(_NAME_PART.findall((self._directory or "").lower())) or parts
        return bool(telling) and telling <= self._users_words

    @cached_property
    def _users_texts(self) -> list[str]:
        return [message.text or "" for message in self._session.messages if message.role == "user"]

    @cached_property
    def _users_words(self) -> set[str]:
        return {word for text in self._users_texts for word in _NAME_PART.findall(text.lower())}

    @cached_property
    def _users_paths(self) -> tuple[str, ...]:
        return self._paths_in(self._users_texts)

    @cached_property
    def _worktrees(self) -> tuple[str, ...]:
        """The folders that the session's own calls to make or list worktrees name."""
        calls = (call for step in self._session.steps for call in step.tool_calls)
        texts = ((call.name, str(call.arguments), call.output or "") for call in calls)
        about = (
            each for each in texts if "git worktree" in each[1] or "worktree" in each[0].lower()
        )
        return self._paths_in([text for each in about for text in each])

    def _paths_in(self, texts: list[str]) -> tuple[str, ...]:
        """The paths that the texts name, but not the folders above the working directory."""
        named = dict.fromkeys(path for text in texts for path in _PATH.findall(text))
        paths = (resolved(path.rstrip("."), self._directory) for path in islice(named, _MOST_PATHS))
        return tuple(f"{p}/" for p in paths if p and not f"{self._directory}/".startswith(f"{p}/"))


def _lies_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


@lru_cache(maxsize=8)
def _folders(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """`*` stays within one name, and a pattern that starts with `*/` matches at any depth."""

    def translated(pattern: str) -> str:
        start, rest = ("", pattern[1:]) if pattern.startswith("*/") else ("^", pattern)
        return start + re.escape(rest.rstrip("/")).replace(r"\*", "[^/]*") + "(?:/|$)"

    return re.compile("|".join(map(translated, patterns)))
