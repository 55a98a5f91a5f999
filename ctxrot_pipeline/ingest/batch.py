"""One batch, from its files to measured tables on disk. Trace text goes no further than this."""

from dataclasses import dataclass, replace
from pathlib import Path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.ingest.plan import Batch
from ctxrot_pipeline.ingest.reading import PartReader
from ctxrot_pipeline.ingest.rows import RowBuffer
from ctxrot_pipeline.metrics.context import (
    with_efficiency,
    with_estimates,
    with_growth,
    with_growth_shares,
)
from ctxrot_pipeline.metrics.repetition import with_repetition
from ctxrot_pipeline.metrics.reuse import reuses
from ctxrot_pipeline.tables import Tables
from ctxrot_pipeline.tokens import TokenCounter


@dataclass(frozen=True)
class BatchResult:
    folders: tuple[Path, ...]
    rejected: int
    sessionless: int


def process_batch(
    batch: Batch, counter: TokenCounter, config: RunConfig, into: Path
) -> BatchResult:
    limits = config.limits
    reader = PartReader(limits)
    folders: list[Path] = []
    rows = RowBuffer(config)

    def flush(full: RowBuffer) -> None:
        folders.append(into / f"{batch.number}-{len(folders)}")
        measure(full.tables(counter, reader.problems), config).write(folders[-1])
        reader.problems.clear()

    sessions = (session for part in batch.parts for session in reader.sessions(part))
    for position, session in enumerate(sessions):
        # Until duplicates are resolved a key names one record, and sorts in reading order.
        rows.add(session, key=f"{batch.number:06x}{position:06x}")
        # A compressed file can't be split beforehand, so it is measured in instalments.
        if rows.size > limits.batch_bytes:
            flush(rows)
            rows = RowBuffer(config)
    flush(rows)
    return BatchResult(tuple(folders), reader.rejected, reader.sessionless)


def measure(tables: Tables, config: RunConfig) -> Tables:
    """Add the metrics that a session decides by itself."""
    steps = with_repetition(tables.steps, config.limits)
    steps = with_growth(with_estimates(steps, tables.messages))
    steps = with_efficiency(steps, tables.sessions, config.thresholds)
    messages = with_growth_shares(tables.messages.drop("text"), steps)
    reused = reuses(tables.messages) if config.replay.enabled else tables.reuses
    return replace(tables, steps=steps, messages=messages, reuses=reused)
