"""The analysed sessions at one moment, in memory, so that a refresh never holds up a look."""

from dataclasses import dataclass, fields

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.runtime.cache.segments import UNIT, Cached
from ctxrot_pipeline.stages.analyse.metrics.sessions import in_time_order
from ctxrot_pipeline.stages.fleet.budget import BUDGET_STEP_COLUMNS, with_budget
from ctxrot_pipeline.stages.fleet.outlook import with_outlook

_SHOWN = {
    "steps": pl.col(
        *("session_key", "step", "thread", "parent_step", "model", "failed", "copied"),
        *("context_tokens", "context_estimated", "output_tokens", "output_estimated"),
        *("window_fill", "ngram_jaccard", "cost_usd", "cost_source", "compaction_source"),
        *("source_file", "source_line", "source_pointer", "predictor"),
    ),
    "tool_calls": pl.col("session_key", "step", "tool_name", "error"),
    "findings": pl.exclude(UNIT),
    "spend": pl.exclude(UNIT),
}


@dataclass(frozen=True)
class Fleet:
    tables: dict[str, pl.DataFrame]

    @classmethod
    def of(cls, ledger: Cached, config: RunConfig) -> "Fleet":
        steps = ledger.scan("steps")
        sessions = in_time_order(ledger.scan("sessions").drop(UNIT, "records").collect())
        sessions = with_outlook(sessions, steps, config.thresholds)
        calls = steps.select(BUDGET_STEP_COLUMNS)
        calls = calls if config.budget.weekly else calls.clear()
        shown = {name: ledger.scan(name).select(each).collect() for name, each in _SHOWN.items()}
        return cls({"sessions": with_budget(sessions, calls.collect(), config.budget), **shown})

    @property
    def sessions(self) -> pl.DataFrame:
        return self.tables["sessions"]

    def keys_for(self, wanted: str) -> list[str]:
        """By id or `session_key`, or else by the start of an id."""
        name = pl.col("session_id")
        exact = self.sessions.filter((name == wanted) | (pl.col("session_key") == wanted))
        matches = exact if exact.height else self.sessions.filter(name.str.starts_with(wanted))
        return matches["session_key"].to_list()

    def session(self, key: str) -> AnalysedTables | None:
        """The tables that no screen shows are empty."""
        own = {name: table.filter(session_key=key) for name, table in self.tables.items()}
        if own["sessions"].is_empty():
            return None
        return AnalysedTables(*(own.get(f.name, pl.DataFrame()) for f in fields(AnalysedTables)))
