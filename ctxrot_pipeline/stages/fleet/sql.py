"""Answering a question in SQL from a fleet's redacted tables."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

import polars as pl

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.tables import DECLARED, collected, declared, frame, scan_table
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.fleet.stage import REPLAY_TABLES, replay_rows

# How Polars words it when a name is unknown.
_UNKNOWN_COLUMN = re.compile(r"""(?:unable to find column|no column named) ["']([^"']+)""")
_UNKNOWN_TABLE = re.compile(r"relation '([^']+)' was not found")
# Polars' table functions would open any file or address, and show it unredacted. The name may be
# quoted, and a comment or a second name may come before its bracket.
_OPENS_A_FILE = re.compile(r"(?i)\b(read_(?:csv|ipc|json|ndjson|parquet))\W?\s*+[(./#-]")


def tables_named(sql: str) -> list[str]:
    words = set(re.findall(r"\w+", sql.lower()))
    return [table for table in DECLARED if table in words]


def answer(sql: str, fleet: Fleet) -> pl.DataFrame:
    """Only the tables that it names are worked out."""
    if opens := _OPENS_A_FILE.search(sql):
        raise UsageError(f"A query reads only the tables, and can't use {opens[1]}.")
    tables = {name: _table(name, fleet) for name in tables_named(sql)}
    try:
        return collected(pl.SQLContext(tables).execute(sql))
    except pl.exceptions.PolarsError as error:
        raise UsageError(_explained(str(error), tables)) from None


def _table(name: str, fleet: Fleet) -> pl.LazyFrame:
    if name in REPLAY_TABLES:
        return replay_rows(fleet)[name]
    if name in ("problems", "projects"):
        return (fleet.problems if name == "problems" else fleet.projects).lazy()
    if name in ("diagnoses", "whole_sessions"):
        # Only a run makes them, so they are the last run's.
        folder = fleet.config.output / "tables"
        is_there = (folder / f"{name}.parquet").is_file()
        saved = scan_table(folder, name) if is_there else frame([], declared(name)).lazy()
        return saved.join(fleet.sessions.lazy(), on="session_key", how="semi")
    return fleet.scan(name)


def _explained(error: str, tables: dict[str, pl.LazyFrame]) -> str:
    if unknown := _UNKNOWN_TABLE.match(error):
        return (
            f"There is no table {unknown[1]!r}.{_nearest(unknown[1], DECLARED)} "
            "`ctxrot-pipeline query` lists the tables."
        )
    columns = {column for table in tables.values() for column in table.collect_schema()}
    if (unknown := _UNKNOWN_COLUMN.match(error)) and tables:
        if unknown[1] in columns:
            return f"The column {unknown[1]!r} isn't in the table that it is taken from."
        return (
            f"There is no column {unknown[1]!r} in {' or '.join(tables)}."
            f"{_nearest(unknown[1], columns)} "
            f"`ctxrot-pipeline query {next(iter(tables))}` lists that table's columns."
        )
    # The rest of the message is Polars' plan, which names the cache's files.
    return f"The query can't be run: {error.splitlines()[0].rstrip('.')}."


def _nearest(name: str, names: Iterable[str]) -> str:
    """A name that has the given one as a word beats one that is merely spelt like it."""
    name, names = name.lower(), sorted(names)
    longer = [each for each in names if f"_{name}_" in f"_{each}_"]
    found = get_close_matches(name, longer or names, n=1, cutoff=0 if longer else 0.5)
    return f" Did you mean {found[0]!r}?" if found else ""
