"""The project and the repository of each session. Only the traces are asked, never the disk."""

import hashlib
import re
from collections import defaultdict

import polars as pl

from ctxrot_pipeline.core.tables import joined
from ctxrot_pipeline.core.worktrees import main_folder

# Claude Code names a project after its folder, with a dash for each of these.
NOT_IN_DASHED_NAMES = r"[^A-Za-z0-9]"
# A remote or a working directory may be a relative path that ends in one of these.
_NO_NAMES = ["", ".", ".."]
# SWE-bench puts every repository into this folder, and names a task OWNER__REPOSITORY-NUMBER.
_SWE_BENCH_FOLDER, _SWE_BENCH_TASK = "/testbed", r"^[\w.-]+?__([\w.-]+)-\d+$"


def main_folders() -> pl.Expr:
    """Each session's working directory or, if that lies in a worktree, the repository's own."""

    def of_each(directories: pl.Series) -> pl.Series:
        folders = {each: main_folder(each) for each in directories.drop_nulls().unique()}
        return directories.replace(folders)

    return pl.col("working_directory").map_batches(of_each, pl.String)


def with_one_name_a_project(sessions: pl.DataFrame) -> pl.DataFrame:
    """Where agents spell one folder in different ways, its path names the project for them all."""
    projects = set(sessions["project"].drop_nulls().unique())
    folders: dict[str, set[str]] = defaultdict(set)
    for folder in sessions["working_directory"].drop_nulls().unique():
        dashed = re.sub(NOT_IN_DASHED_NAMES, "-", folder)
        # Gemini CLI gives only the hash.
        spellings = projects & {folder, dashed, hashlib.sha256(folder.encode()).hexdigest()}
        if len(spellings) > 1:
            for spelling in spellings:
                folders[spelling].add(folder)
    # With dashes, a/b and a-b look the same. Such a name is left as it is.
    paths = {spelling: own.pop() for spelling, own in folders.items() if len(own) == 1}
    return sessions.with_columns(pl.col("project").replace(paths)) if paths else sessions


def with_repositories(sessions: pl.DataFrame) -> pl.DataFrame:
    """Names each repository after its remote or, where no session knows that, its folder."""
    named = pl.col("remote").str.extract(r"([^/:@?#]+?)(?:\.git)?/?(?:[?#].*)?$")
    sessions = sessions.with_columns(folder=main_folders(), named=named.replace(_NO_NAMES, None))
    commonest = pl.col("named").mode().min()
    known = dict(sessions.drop_nulls(["folder", "named"]).group_by("folder").agg(commonest).rows())
    folders = sessions.select("folder").drop_nulls().unique()
    names = pl.Series([_name(each, known) for each in folders["folder"]], dtype=pl.String)
    of_task = pl.when(folder=_SWE_BENCH_FOLDER).then(
        pl.col("session_id").str.extract(_SWE_BENCH_TASK)
    )
    return (
        joined(sessions, folders.with_columns(repository=names), "folder")
        .with_columns(repository=pl.coalesce("named", of_task, "repository"))
        .drop("folder", "named", "remote")
    )


def _name(folder: str, known: dict[str, str]) -> str | None:
    """A folder within a known repository belongs to it."""
    above = folder
    while above and above not in known:
        above = above.rpartition("/")[0]
    name = folder.rpartition("/")[2]
    return known.get(above) or (None if name in _NO_NAMES else name)
