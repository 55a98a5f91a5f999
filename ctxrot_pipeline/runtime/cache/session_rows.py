"""Rows that each session decides by itself, remembered so that a run works out only the new."""

import io
from collections.abc import Callable

import polars as pl

from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.runtime.cache.segments import UNIT

_IDENTITY = ("session_key", UNIT)


def remembered_rows(
    memo: Memo, key: object, sessions: pl.DataFrame, work: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """The rows of all `sessions`, in no order. `work` is given those that are new or changed."""
    parts, missing = [], sessions
    if stored := memo.get(key):
        done, rows = map(pl.read_parquet, stored)
        missing = sessions.join(done, on=_IDENTITY, how="anti", maintain_order="left")
        unchanged = done.join(sessions, on=_IDENTITY, how="semi")
        parts.append(rows.join(unchanged, on="session_key", how="semi", maintain_order="left"))
    if missing.height:
        parts.append(work(missing))
    rows = pl.concat(parts)
    memo.put(key, [compressed(sessions.select(_IDENTITY)), compressed(rows)])
    return rows


def compressed(table: pl.DataFrame) -> bytes:
    table.write_parquet(file := io.BytesIO(), compression_level=1, statistics=False)
    return file.getvalue()
