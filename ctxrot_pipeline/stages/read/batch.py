"""One batch, from its files to measured tables on disk. Trace text goes no further than this."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.problems import Code, Problem
from ctxrot_pipeline.core.tables import Columns, Tables, joined, problems_frame
from ctxrot_pipeline.inputs.stamps import wait_until_settled
from ctxrot_pipeline.llm.tokens import TokenCounter
from ctxrot_pipeline.runtime.cache.segments import UNIT, Segment, SegmentWriter
from ctxrot_pipeline.stages.read.groups import links
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.rows import RowBuffer, has_usage
from ctxrot_pipeline.stages.read.scores.context import (
    with_efficiency,
    with_estimates,
    with_growth,
    with_growth_shares,
)
from ctxrot_pipeline.stages.read.scores.repetition import with_repetition
from ctxrot_pipeline.stages.read.scores.reuse import reuses
from ctxrot_pipeline.stages.read.survey import Slice

# These can pass, or be mended, while the file stays as it is.
_PASSING_FAULTS = (Code.UNREADABLE_FILE, Code.DAMAGED_STORE, Code.READER_FAILURE)
# A slice that changed or failed while it was read gets a random `edition`, so that its results
# are never reused. Any other slice has its unit there.
_COUNTS: Columns = {
    UNIT: pl.UInt64,
    "edition": pl.UInt64,
    "rejected": pl.Int64,
    "sessionless": pl.Int64,
    "lacks_usage": pl.Boolean,
}


def process_batch(
    slices: Sequence[Slice], counter: TokenCounter, config: RunConfig, cache: Path
) -> Segment:
    writer, rows = SegmentWriter(cache), RowBuffer(config)
    units: dict[str, int] = {}
    problems: list[tuple[int, Problem]] = []
    counts, fleeting = [], set()

    def flush() -> None:
        tables = measure(rows.tables(counter), config)
        unit = (
            pl.col("session_key")
            .replace_strict(units, default=None, return_dtype=pl.UInt64)
            .alias(UNIT)
        )
        sized = {"sessions": _with_rows(tables), "links": links(tables)}
        for name, table in (vars(tables) | sized).items():
            if name != "problems":
                writer.add(name, table.with_columns(unit))
        units.clear()

    for each in slices:
        wait_until_settled(each.stamp)
        reader, lacks_usage = PartReader(config), False
        for position, session in enumerate(reader.sessions(each.part, each.name)):
            # A compressed file can't be split beforehand, so it is measured in instalments.
            if rows.size > config.limits.batch_bytes:
                flush()
            # Until duplicates are resolved, a key names one record.
            units[key := f"{each.unit:016x}{position:08x}"] = each.unit
            rows.add(session, key)
            lacks_usage |= not has_usage(session)
            # A long session must not stay in memory beside its tables.
            del session
        found = reader.problems
        problems += ((each.unit, problem) for problem in found)
        if any(p.code in _PASSING_FAULTS for p in found) or not each.is_unchanged():
            fleeting.add(each.unit)
        edition = secrets.randbits(64) if each.unit in fleeting else each.unit
        counts.append((each.unit, edition, reader.rejected, reader.sessionless, lacks_usage))
    flush()
    of_problems = pl.Series(UNIT, [unit for unit, _ in problems], pl.UInt64)
    writer.add("problems", problems_frame(p for _, p in problems).with_columns(of_problems))
    writer.add("counts", pl.DataFrame(counts, _COUNTS, orient="row"))
    return writer.finish([each.unit for each in slices], fleeting)


def _with_rows(tables: Tables) -> pl.DataFrame:
    """How many rows each record has, by which later batches are sized."""
    keys = pl.concat(
        each["session_key"] for each in (tables.sessions, tables.steps, tables.messages)
    )
    rows = keys.value_counts(name="rows").cast({"rows": pl.Int64})
    return joined(tables.sessions, rows, "session_key")


def measure(tables: Tables, config: RunConfig) -> Tables:
    """Add the metrics that a session decides by itself."""
    steps = with_repetition(tables.steps, config.limits)
    steps = with_growth(with_estimates(steps, tables.messages))
    steps = with_efficiency(steps, tables.sessions, config.thresholds)
    messages = with_growth_shares(tables.messages.drop("text"), steps)
    return replace(tables, steps=steps, messages=messages, reuses=reuses(tables.messages))
