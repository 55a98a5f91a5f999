"""Finding one session without reading the slices in which the last run found only others."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import polars as pl

from ctxrot_pipeline.config import DEFAULT_TOKENIZER, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.problems import Problem, Severity
from ctxrot_pipeline.core.tables import collected, problems_in
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.inputs.copies import Source
from ctxrot_pipeline.inputs.pieces import Piece, plain_file
from ctxrot_pipeline.llm.tokens import prepare_counter, saved_counter
from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.runtime.cache.segments import UNIT, as_it_lies
from ctxrot_pipeline.runtime.cache.versions import read_version
from ctxrot_pipeline.runtime.workspace import Workspace
from ctxrot_pipeline.stages.read.groups import grouped
from ctxrot_pipeline.stages.read.lookup import SessionIndex
from ctxrot_pipeline.stages.read.plan import Part
from ctxrot_pipeline.stages.read.survey import slices_of


def index_holding(
    wanted: str | None, config: RunConfig, report: Path | None = None
) -> SessionIndex:
    """Of the whole input, where the cache in `report`, or else in the output, doesn't settle it."""
    if report and not os.path.isdir(report):  # noqa: PTH112 - never raises
        raise UsageError(f"There is no output folder at {path_text(report)}.")
    if wanted:
        narrowing = _Narrowing(wanted, config, Workspace(report or config.output, ""))
        index = SessionIndex(config, [config.output], narrowing.parts_to_read)
        if not narrowing.has_skipped or narrowing.is_enough(index):
            return index
    return SessionIndex(config, [config.output])


@dataclass(frozen=True)
class _Others:
    """The cached slices that hold nothing of the wanted session, by their units."""

    units: set[int]
    errors: dict[int, list[Problem]]
    # The keys of their sessions, and the files in which those go on.
    keys: pl.Series
    claimed: set[str]
    inputs: Memo


@dataclass
class _Narrowing:
    wanted: str
    config: RunConfig
    space: Workspace
    has_skipped: bool = False
    has_read_a_claimed_file: bool = False

    def parts_to_read(self, source: Source) -> list[Part] | None:
        """A slice that is skipped still gives its errors."""
        if not (known := self._as_in_a_run(source)) or (others := self._others) is None:
            return None
        parts: list[Part] = []
        for each in slices_of(known, self.config, others.inputs):
            if each.unit in others.units:
                parts += (_renamed(error, known, source) for error in others.errors[each.unit])
                self.has_skipped = True
            else:
                parts.append(each.part)
                self.has_read_a_claimed_file |= plain_file(known.name) in others.claimed
        return parts

    def is_enough(self, index: SessionIndex) -> bool:
        """A file that is newer than the cache may belong with one that was skipped."""
        if self._others and not self.has_read_a_claimed_file and not index.names_missing_files():
            with suppress(UsageError):
                return index.find(self.wanted).key not in self._others.keys
        return False

    def _as_in_a_run(self, source: Source) -> Source | None:
        """A run resolves the path of each input, but no link below it. None for a bucket's copy."""
        for root in filter(source.path.is_relative_to, self.config.inputs):
            return Source.at(root.resolve() / source.path.relative_to(root))
        return None

    @cached_property
    def _others(self) -> _Others | None:
        # The cache is read without its lock, so a run may be clearing it away.
        with suppress(OSError, pl.exceptions.PolarsError):
            if self.space.cache.is_dir():
                return _others_than(self.wanted, self.space, self.config)
        return None


def _renamed(problem: Problem, old: Source, new: Source) -> Problem:
    file = problem.location.file.replace(old.name, new.name, 1)
    return replace(problem, location=replace(problem.location, file=file))


def _others_than(wanted: str, space: Workspace, config: RunConfig) -> _Others | None:
    is_default = config.tokenizer == DEFAULT_TOKENIZER
    counter = saved_counter() if is_default else prepare_counter(config.tokenizer, 0)
    version = read_version(config, counter.path if counter else None)
    if not (cached := as_it_lies(space.stage_folder("read", version))).segments:
        return None
    columns = ("session_key", "session_id", "key", "piece", UNIT)
    records = collected(cached.scan("sessions").select(columns))
    is_meant = pl.col("session_id").str.starts_with(wanted) | (pl.col("key") == wanted)
    records = records.with_columns(group=grouped(records, cached.scan("links"))).with_columns(
        is_needed=is_meant.any().over("group").any().over(UNIT)
    )
    problems = collected(cached.scan("problems").filter(severity=Severity.ERROR.value))
    errors: dict[int, list[Problem]] = defaultdict(list)
    for unit, problem in zip(problems[UNIT], problems_in(problems), strict=True):
        errors[unit].append(problem)
    others = records.filter(~pl.col("is_needed"))
    pieces = (msgspec.json.decode(text, type=Piece) for text in others["piece"].drop_nulls())
    return _Others(
        cached.units() - set(records.filter("is_needed")[UNIT]),
        errors,
        others["key"],
        {plain_file(file) for piece in pieces for file, _ in piece.claims},
        Memo(space.cache / "inputs", version),
    )
