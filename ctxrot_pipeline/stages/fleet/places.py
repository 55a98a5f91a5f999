"""Which repository each session worked in. Only the traces are asked, never the disk."""

import polars as pl

from ctxrot_pipeline.core.tables import joined
from ctxrot_pipeline.core.worktrees import main_folder as main_folder_of


def main_folder() -> pl.Expr:
    """Each session's working directory or, if that lies in a worktree, the repository's own."""

    def of_each(directories: pl.Series) -> pl.Series:
        folders = {each: main_folder_of(each) for each in directories.drop_nulls().unique()}
        return directories.replace(folders)

    return pl.col("working_directory").map_batches(of_each, pl.String)


def with_repositories(sessions: pl.DataFrame) -> pl.DataFrame:
    """Named as its remote is or, where no session knows that, as its folder is."""
    named = pl.col("remote").str.extract(r"([^/:@?#]+?)(?:\.git)?/?(?:[?#].*)?$")
    sessions = sessions.with_columns(folder=main_folder(), named=named)
    commonest = pl.col("named").mode().min()
    known = dict(sessions.drop_nulls(["folder", "named"]).group_by("folder").agg(commonest).rows())
    folders = sessions.select("folder").drop_nulls().unique()
    names = pl.Series([_name(each, known) for each in folders["folder"]], dtype=pl.String)
    return (
        joined(sessions, folders.with_columns(repository=names), "folder")
        .with_columns(repository=pl.coalesce("named", "repository"))
        .drop("folder", "named", "remote")
    )


def _name(folder: str, known: dict[str, str]) -> str | None:
    """A folder within a known repository belongs to it."""
    above = folder
    while above and above not in known:
        above = above.rpartition("/")[0]
    return known.get(above) or folder.rpartition("/")[2] or None
