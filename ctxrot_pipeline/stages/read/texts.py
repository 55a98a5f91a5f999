"""Reading the text of a few sessions again, from just the parts of the input that hold them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.core.tables import SOURCE_PLACE, Tables
from ctxrot_pipeline.inputs.copies import Source, source_of
from ctxrot_pipeline.runtime.cache.folders import InputCache
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import Part, single_lines
from ctxrot_pipeline.stages.read.secret_reads import withhold_secret_reads
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.stages.read.store_blocks import ranges_of_sessions
from ctxrot_pipeline.stages.read.survey import slices_of


class _File(NamedTuple):
    name: str
    # The wanted sessions that it holds steps of, and how many steps those are.
    keys: list[str]
    steps: int
    # What to read for them, each with its size in bytes.
    parts: list[tuple[Part, int]]


def affordable(tables: Tables, keys: Sequence[str], config: RunConfig) -> list[str]:
    """The keys whose sources fit in the limit for excerpts. Earlier keys are served first."""
    left, refused = config.limits.excerpt_bytes, set[str]()
    for file in _files(_steps_of(tables, keys), config):
        if refused.issuperset(file.keys) or (size := sum(n for _, n in file.parts)) > left:
            refused.update(file.keys)
        else:
            left -= size
    return [key for key in keys if key not in refused]


def session_texts(tables: Tables, keys: Sequence[str], config: RunConfig) -> dict[str, SessionText]:
    """A step that is no longer in its place is left out."""
    return dict(each_session_text(tables, keys, config))


def each_session_text(
    tables: Tables, keys: Sequence[str], config: RunConfig
) -> Iterator[tuple[str, SessionText]]:
    """Gives each session as soon as it is whole, so that few are in memory at once."""
    steps, texts = _steps_of(tables, keys), {key: SessionText() for key in keys}
    lengths = Counter(steps["session_key"])
    wanted: dict[Location, deque[tuple[str, int]]] = defaultdict(deque)
    for key, step, *place in steps.select("session_key", "step", *SOURCE_PLACE).iter_rows():
        wanted[Location(*place)].append((key, step))
    for file in _files(steps, config):
        reader, left = PartReader(config), file.steps
        for piece in (each for part, _ in file.parts for each in reader.sessions(part, file.name)):
            for number, each in enumerate(piece.steps, start=1):
                if waiting := wanted.get(each.location or piece.location):
                    key, step = waiting.popleft()
                    texts[key].places[step] = piece, number
                    left -= 1
                    if len(texts[key].places) == lengths[key]:
                        yield key, _without_secret_reads(texts.pop(key), config)
            if not left:
                break
    for key, text in texts.items():
        yield key, _without_secret_reads(text, config)


def _without_secret_reads(text: SessionText, config: RunConfig) -> SessionText:
    if config.redaction.enabled:
        for piece in text.pieces():
            withhold_secret_reads(piece, config.tools)
    return text


def _steps_of(tables: Tables, keys: Sequence[str]) -> pl.DataFrame:
    """The sessions' steps with their places in the input, in the order of the keys."""
    chosen = pl.DataFrame({"session_key": keys}, {"session_key": pl.String})
    ids = tables.sessions.select("session_key", "session_id")
    steps = tables.steps.select("session_key", "step", *SOURCE_PLACE)
    named = chosen.join(ids, on="session_key", maintain_order="left")
    return named.join(steps, on="session_key", maintain_order="left_right")


def _files(steps: pl.DataFrame, config: RunConfig) -> Iterator[_File]:
    """The files that hold these steps. An archive counts as one."""
    mirror, name = InputCache.of(config).mirror, pl.col("source_file")
    sources = {
        each: source_of(each, config.output, mirror) for each in steps["source_file"].unique()
    }
    on_disk = name.replace({each: source.name for each, source in sources.items()})
    files = steps.group_by(on_disk.alias("on_disk"), maintain_order=True).agg(
        name.first(),
        pl.col("session_key", "session_id", "source_line").drop_nulls().unique(maintain_order=True),
        pl.len(),
    )
    for own_name, first, keys, ids, lines, count in files.iter_rows():
        yield _File(own_name, keys, count, _parts(sources[first], ids, lines, config))


def _parts(
    source: Source, ids: list[str], lines: list[int], config: RunConfig
) -> list[tuple[Part, int]]:
    if in_store := ranges_of_sessions(source.path, ids):
        return [(part, 0) for part in in_store]
    if in_lines := single_lines(source.path, set(lines), config):
        return in_lines
    return [(each.part, each.size) for each in slices_of(source, config)]
