"""Reading the text of a few sessions again, from just the parts of the input that hold them."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.ingest.lookup import store_parts
from ctxrot_pipeline.ingest.plan import LineRange, Part, parts_of
from ctxrot_pipeline.ingest.reading import PartReader
from ctxrot_pipeline.problems import Location
from ctxrot_pipeline.session_text import SessionText
from ctxrot_pipeline.tables import Tables


def session_texts(tables: Tables, keys: Collection[str], limits: Limits) -> dict[str, SessionText]:
    """A step that is no longer where the tables say is left out."""
    steps = tables.steps.filter(pl.col("session_key").is_in(list(keys))).join(
        tables.sessions.select("session_key", "session_id"), on="session_key", maintain_order="left"
    )
    texts = {key: SessionText() for key in keys}
    for (file,), own in steps.partition_by("source_file", as_dict=True).items():
        wanted: dict[Location, deque[tuple[str, int]]] = defaultdict(deque)
        for line, pointer, *step in own.select(
            "source_line", "source_pointer", "session_key", "step"
        ).iter_rows():
            wanted[Location(file, line, pointer)].append((step[0], step[1]))
        missing = own.height
        parts = _parts(Path(file), own, limits)
        for piece in (piece for part in parts for piece in PartReader(limits).sessions(part)):
            for number, each in enumerate(piece.steps, start=1):
                if waiting := wanted.get(each.location or piece.location):
                    key, step_number = waiting.popleft()
                    texts[key].places[step_number] = piece, number
                    missing -= 1
            if not missing:
                break
    return texts


def _parts(path: Path, steps: pl.DataFrame, limits: Limits) -> Iterator[Part]:
    if in_store := store_parts(path, steps["session_id"].unique()):
        yield from in_store
        return
    lines = steps["source_line"].drop_nulls().unique()
    for part, after in pairwise([*(part for part, _ in parts_of(path, limits)), None]):
        if isinstance(part, LineRange) and isinstance(after, LineRange):
            if lines.is_between(part.first_line, after.first_line, "left").any():
                yield part
        elif part:
            yield part
