"""Reading the text of a few sessions again, from just the parts of the input that hold them."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.core.tables import Tables
from ctxrot_pipeline.inputs.copies import source_of
from ctxrot_pipeline.runtime.cache.folders import InputCache
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import Part, parts_of, single_lines
from ctxrot_pipeline.stages.read.secret_reads import withhold_secret_reads
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.stages.read.store_blocks import ranges_of_sessions


def affordable(tables: Tables, keys: Sequence[str], config: RunConfig) -> list[str]:
    """Those whose sources can be read again within the limit for excerpts, the first keys first."""
    left, refused = config.limits.excerpt_bytes, set[str]()
    for own, parts in _sources(tables, keys, config):
        if set(own["session_key"]) <= refused or (size := sum(n for _, n in parts)) > left:
            refused.update(own["session_key"])
        else:
            left -= size
    return [key for key in keys if key not in refused]


def session_texts(tables: Tables, keys: Sequence[str], config: RunConfig) -> dict[str, SessionText]:
    """A step that is no longer in its place is left out."""
    texts = {key: SessionText() for key in keys}
    for own, parts in _sources(tables, keys, config):
        file = own["on_disk"][0]
        wanted: dict[Location, deque[tuple[str, int]]] = defaultdict(deque)
        for key, step, *place in own.select(
            "session_key", "step", "source_file", "source_line", "source_pointer"
        ).iter_rows():
            wanted[Location(*place)].append((key, step))
        missing = own.height
        reader = PartReader(config)
        for piece in (piece for part, _ in parts for piece in reader.sessions(part, file)):
            for number, each in enumerate(piece.steps, start=1):
                if waiting := wanted.get(each.location or piece.location):
                    key, step = waiting.popleft()
                    texts[key].places[step] = piece, number
                    missing -= 1
            if not missing:
                break
    if config.redaction.enabled:
        pieces = {id(piece): piece for text in texts.values() for piece, _ in text.places.values()}
        for piece in pieces.values():
            withhold_secret_reads(piece, config.tools)
    return texts


def _sources(
    tables: Tables, keys: Sequence[str], config: RunConfig
) -> Iterator[tuple[pl.DataFrame, list[tuple[Part, int]]]]:
    """For each file, the steps that it holds, and the parts to read with their sizes."""
    chosen = pl.DataFrame({"session_key": keys}, {"session_key": pl.String})
    steps = chosen.join(tables.steps, on="session_key", maintain_order="left_right").join(
        tables.sessions.select("session_key", "session_id"), on="session_key", maintain_order="left"
    )
    files, mirror = steps["source_file"].unique(), InputCache.of(config).mirror
    sources = {file: source_of(file, config.output, mirror) for file in files}
    on_disk = {file: source.name for file, source in sources.items()}
    steps = steps.with_columns(on_disk=pl.col("source_file").replace(on_disk))
    for own in steps.partition_by("on_disk"):
        yield own, _parts(sources[own["source_file"][0]].path, own, config)


def _parts(path: Path, steps: pl.DataFrame, config: RunConfig) -> list[tuple[Part, int]]:
    if in_store := ranges_of_sessions(path, steps["session_id"].unique()):
        return [(part, 0) for part in in_store]
    return single_lines(path, set(steps["source_line"].drop_nulls()), config) or parts_of(
        path, config
    )
