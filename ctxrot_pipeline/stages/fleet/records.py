"""Reading whole sessions from the input again, with all their text, as an export needs them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import polars as pl

from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.core.tables import collected
from ctxrot_pipeline.inputs.pieces import Piece, follow_claims
from ctxrot_pipeline.runtime.cache.segments import UNIT
from ctxrot_pipeline.stages.analyse.ledger.duplicates import BY_RANK
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import Part, StoreRange
from ctxrot_pipeline.stages.read.store_blocks import ranges_of_sessions
from ctxrot_pipeline.traces.model import Session

_PLACE = ("source_file", "source_line", "source_pointer")
# By the part to read and its source's name, and then by place and id: each record's key and piece.
_Wanted = dict[tuple[Part, str | None], dict[tuple[Location, str], tuple[str, Piece | None]]]


def read_again(fleet: Fleet, keys: Sequence[str]) -> Iterator[Session]:
    """Not redacted. A session that lies in several files comes as one piece for each.

    The cache is needed only for this call, and not while the sessions are gone through.
    """
    by_session = _best_records(fleet).partition_by("key", as_dict=True)
    slices = {each.unit: each for each in fleet.read.slices}
    wanted: _Wanted = defaultdict(dict)
    for key in keys:
        for number, row in enumerate(by_session[key,].iter_rows(named=True)):
            piece = row["piece"] and msgspec.json.decode(row["piece"], type=Piece)
            # The first piece describes the session, and only that one has the order 0.
            piece = piece and replace(piece, order=max(piece.order, 1) if number else 0)
            place = Location(*(row[name] for name in _PLACE))
            holder = slices[row[UNIT]]
            part = _part_with(row["session_id"], holder.part)
            wanted[part, holder.name][place, row["session_id"]] = key, piece
    return _sessions(wanted, PartReader(fleet.config))


def _part_with(session_id: str, part: Part) -> Part:
    """A store is read a session at a time, which keeps the order that was asked for."""
    own = ranges_of_sessions(part.path, [session_id]) if isinstance(part, StoreRange) else []
    return own[0] if own else part


def _sessions(wanted: _Wanted, reader: PartReader) -> Iterator[Session]:
    for (part, name), records in wanted.items():
        for session in reader.sessions(part, name):
            if found := records.pop((session.location, session.session_id), None):
                session.key, session.piece = found
                yield session
            if not records:
                break


def _best_records(fleet: Fleet) -> pl.DataFrame:
    """The records that the ledger counts, each under the key of the session that it is part of."""
    records = collected(
        fleet.read.in_order("sessions")
        .select(
            "key",
            "identity",
            "piece",
            "rank",
            "generation",
            "session_id",
            "started_at",
            UNIT,
            *_PLACE,
        )
        .with_row_index("session_key")
        .sort(BY_RANK)
        .unique("identity", keep="last", maintain_order=True)
    )
    pieces = records.drop_nulls("piece")
    placed = follow_claims(
        [
            (file, msgspec.json.decode(text, type=Piece))
            for file, text in pieces.select("source_file", "piece").iter_rows()
        ]
    )
    pieces = pieces.with_columns(
        key=pl.Series([each.key for each in placed], dtype=pl.String),
        piece=pl.Series([msgspec.json.encode(each).decode() for each in placed], dtype=pl.String),
        order=pl.Series([each.order for each in placed], dtype=pl.Int64),
    )
    whole = records.filter(pl.col("piece").is_null())
    return pl.concat([whole, pieces], how="diagonal").sort("order", "started_at", "session_key")
