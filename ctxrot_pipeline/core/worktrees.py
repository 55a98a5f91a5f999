"""Knowing a git worktree by its path alone, since the disk that it lay on may be another's."""

import posixpath
import re

# Each pattern's group is the folder of the repository that such a worktree belongs to.
_WORKTREES = (
    # Agents that keep worktrees in the home folder give only the repository's name.
    re.compile(r"/\.codex/worktrees/[^/]++(/[^/]+)"),
    re.compile(r"/(?:\.cursor/worktrees|\.claude-worktrees|conductor/workspaces)(/[^/]+)"),
    re.compile(r"\A(.+?)(?:/\.claude/worktrees|/\.?worktrees|[.-]worktrees)/."),
)


def main_folder(directory: str) -> str:
    """The directory or, if that lies in a worktree, the repository's own folder."""
    folder = directory.replace("\\", "/").rstrip("/")
    return next((found[1] for each in _WORKTREES if (found := each.search(folder))), folder)


def is_in_same_repository(path: str, directory: str) -> bool:
    """Whether the path lies in the directory's repository, or in any worktree of it."""
    if f"{main_folder(path)}/".startswith(f"{main_folder(directory)}/"):
        return True
    if "worktree" not in f"{path}{directory}".lower():
        return False
    # A worktree in any other place still bears its repository's name.
    shared = posixpath.commonprefix([f"{path}/", f"{directory}/"]).rfind("/") + 1
    theirs, ours = path[shared:].split("/")[:-1][:2], directory[shared:].split("/")
    return ours[-1] in path or any(name in ours for name in theirs)
