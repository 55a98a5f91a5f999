"""Replaying the groups of records that the cache lacks."""

from dataclasses import fields
from functools import partial
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import Tables, collected, joined
from ctxrot_pipeline.runtime.cache.segments import (
    UNIT,
    Cached,
    Segment,
    SegmentWriter,
    Work,
    reusable,
)
from ctxrot_pipeline.stages.analyse.stage import missing_batches


def replaying_work(records: pl.DataFrame, ledger: Cached, config: RunConfig, cache: Path) -> Work:
    done = reusable(cache, records["group"].to_list())
    groups = (batch["group"].to_list() for batch in missing_batches(records, done, config))
    return Work(done, [partial(_replay, each, config, cache) for each in ledger.divided(groups)])


def _replay(ledger: Cached, config: RunConfig, cache: Path) -> Segment:
    from ctxrot_pipeline.stages.replay.tables import replay_tables

    tables = Tables(*(collected(ledger.scan(each.name).drop(UNIT)) for each in fields(Tables)))
    owners = collected(ledger.scan("sessions").select("session_key", UNIT))
    writer = SegmentWriter(cache)
    for name, table in zip(
        ("replays", "thread_replays"), replay_tables(tables, config), strict=True
    ):
        writer.add(name, joined(table, owners, "session_key"))
    return writer.finish(ledger.units())
