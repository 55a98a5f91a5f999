"""As much of a run's tables as its summary and report need in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import polars as pl

from ctxrot_pipeline.core.tables import AnalysedTables, collected, read_table, scan_table
from ctxrot_pipeline.stages.fleet.usage import usage_of

Scan = Callable[[str], pl.LazyFrame]

_STEPS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Overview:
    """The larger tables stay on disk, and are gone through in batches."""

    folder: Path
    sessions: pl.DataFrame
    findings: pl.DataFrame
    projects: pl.DataFrame
    problems: pl.DataFrame
    diagnoses: pl.DataFrame

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(folder, *(read_table(folder, each.name) for each in fields(cls)[1:]))

    def scan(self, table: str) -> pl.LazyFrame:
        return scan_table(self.folder, table)

    def gathered(self, work: Callable[[Scan], pl.DataFrame | pl.LazyFrame]) -> pl.DataFrame:
        """What `work` makes of each batch of whole sessions, in the order of their keys."""
        return pl.concat(collected(work(scan).lazy()) for scan in self._batches)

    @cached_property
    def usage(self) -> pl.DataFrame:
        return self.gathered(lambda scan: usage_of(scan("steps")))

    @cached_property
    def _batches(self) -> list[Scan]:
        """The tables are sorted by key, so a range of keys is a small part of each file."""
        key = pl.col("session_key")
        ranges = (
            self.sessions.select(key, "steps")
            .sort(key)
            .group_by(pl.col("steps").cum_sum() // _STEPS_AT_ONCE, maintain_order=True)
            .agg(first=key.first(), last=key.last())
            .select("first", "last")
        )
        if ranges.height <= 1:
            return [self.scan]
        return [partial(self._between, *each) for each in ranges.iter_rows()]

    def _between(self, first: str, last: str, table: str) -> pl.LazyFrame:
        key = pl.col("session_key")
        return self.scan(table).filter(key >= first, key <= last)


def sessions_in_full(folder: Path, keys: Sequence[str]) -> AnalysedTables:
    is_wanted = pl.col("session_key").is_in(pl.Series(keys, dtype=pl.String).implode())
    return AnalysedTables(
        *(
            collected(scan_table(folder, each.name).filter(each.name != "problems" and is_wanted))
            for each in fields(AnalysedTables)
        )
    )
