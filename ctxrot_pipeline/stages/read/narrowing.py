"""Finding one session without reading the slices in which the last run found only others."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ctxrot_pipeline.config import DEFAULT_TOKENIZER, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.problems import Severity
from ctxrot_pipeline.core.tables import collected, problems_in
from ctxrot_pipeline.llm.tokens import prepare_counter, saved_counter
from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.runtime.cache.segments import UNIT, as_it_lies
from ctxrot_pipeline.runtime.cache.versions import read_version
from ctxrot_pipeline.runtime.workspace import Workspace
from ctxrot_pipeline.stages.read.groups import grouped
from ctxrot_pipeline.stages.read.lookup import SessionIndex
from ctxrot_pipeline.stages.read.plan import Part
from ctxrot_pipeline.stages.read.survey import slices_of
from ctxrot_pipeline.traces.sources.copies import Source


def index_holding(wanted: str | None, config: RunConfig) -> SessionIndex:
    """Where the cache doesn't settle it, this is the index of the whole input."""
    if wanted:
        narrowing = _Narrowing(wanted, config)
        index = SessionIndex(config, [config.output], narrowing.parts_to_read)
        if not narrowing.has_skipped or narrowing.is_enough(index):
            return index
    return SessionIndex(config, [config.output])


@dataclass(frozen=True)
class _Others:
    """The cached slices that hold nothing of the wanted session, by their units."""

    units: set[int]
    errors: dict[int, list[Part]]
    # The keys of their sessions.
    keys: pl.Series
    inputs: Memo


@dataclass
class _Narrowing:
    wanted: str
    config: RunConfig
    has_skipped: bool = False

    def parts_to_read(self, source: Source) -> list[Part] | None:
        """A slice that is skipped still gives its errors."""
        if (others := self._others) is None:
            return None
        parts: list[Part] = []
        # A run knows its inputs by their resolved paths.
        for each in slices_of(Source.at(source.path.resolve()), self.config, others.inputs):
            is_skipped = each.unit in others.units
            parts += others.errors.get(each.unit, []) if is_skipped else [each.part]
            self.has_skipped |= is_skipped
        return parts

    def is_enough(self, index: SessionIndex) -> bool:
        """A file that is newer than the cache may belong with one that was skipped."""
        with suppress(UsageError):
            key = index.find(self.wanted).key
            is_elsewhere = self._others is not None and key in self._others.keys
            return not is_elsewhere and not index.names_missing_files()
        return False

    @cached_property
    def _others(self) -> _Others | None:
        space = Workspace(self.config.output, "")
        # The cache is read without its lock, so a run may be clearing it away.
        with suppress(OSError, pl.exceptions.PolarsError):
            return _others_than(self.wanted, space, self.config) if space.cache.is_dir() else None
        return None


def _others_than(wanted: str, space: Workspace, config: RunConfig) -> _Others | None:
    is_default = config.tokenizer == DEFAULT_TOKENIZER
    counter = saved_counter() if is_default else prepare_counter(config.tokenizer, 0)
    version = read_version(config, counter.path if counter else None)
    if not (cached := as_it_lies(space.stage_folder("read", version))).segments:
        return None
    records = collected(cached.scan("sessions").select("session_key", "session_id", "key", UNIT))
    is_meant = pl.col("session_id").str.starts_with(wanted) | (pl.col("key") == wanted)
    records = records.with_columns(group=grouped(records, cached.scan("links"))).with_columns(
        is_needed=is_meant.any().over("group").any().over(UNIT)
    )
    problems = collected(cached.scan("problems").filter(severity=Severity.ERROR.value))
    errors: dict[int, list[Part]] = defaultdict(list)
    for unit, problem in zip(problems[UNIT], problems_in(problems), strict=True):
        errors[unit].append(problem)
    return _Others(
        cached.units() - set(records.filter("is_needed")[UNIT]),
        errors,
        records.filter(~pl.col("is_needed"))["key"],
        Memo(space.cache / "inputs", version),
    )
