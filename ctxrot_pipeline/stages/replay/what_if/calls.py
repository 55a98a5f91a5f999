"""One agent's recorded calls, a batch at a time, and what only all of them together show."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from ctxrot_pipeline.config import MEGABYTE, RunConfig
from ctxrot_pipeline.core.tables import THREAD_KEY, collected
from ctxrot_pipeline.llm.prices import PriceList
from ctxrot_pipeline.policies.levers import Agent, Compaction, agent_named
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.runtime.workers import packed
from ctxrot_pipeline.stages.replay.what_if.batches import Batch, BatchBuilder, Scan
from ctxrot_pipeline.stages.replay.what_if.compactions import measured, signs
from ctxrot_pipeline.traces.model import MAIN_THREAD

# How much of the ledger's files makes a batch. That is some tens of thousands of calls.
_BATCH_BYTES = 6 * MEGABYTE


@dataclass(frozen=True)
class AgentCalls:
    name: str | None
    sessions: pl.DataFrame
    # Each part scans the tables of some whole sessions, which may belong to any agent.
    parts: Sequence[Scan]
    config: RunConfig

    @property
    def agent(self) -> Agent:
        return agent_named(self.name)

    def scan(self, table: str) -> pl.LazyFrame:
        return pl.concat(scan(table) for _, scan in self._own_parts)

    def batches(self) -> Iterator[Batch]:
        for each in self._kept:
            yield each if isinstance(each, Batch) else Batch(*map(pl.read_parquet, each))

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(self.config)

    @cached_property
    def compaction(self) -> Compaction:
        stated = self.agent.compaction
        return measured(pl.concat(signs(each.calls, stated) for each in self.batches()), stated)

    @cached_property
    def own_calls(self) -> int:
        return sum(int((~each.calls["copied"]).sum()) for each in self.batches())

    @cached_property
    def own_results(self) -> int:
        return sum(int(each.results["is_own"].sum()) for each in self.batches())

    @cached_property
    def _own_parts(self) -> list[tuple[pl.DataFrame, Scan]]:
        keys = pl.concat(
            collected(scan("sessions").select("session_key", part=number, held=pl.len()))
            for number, scan in enumerate(self.parts)
        )
        sessions = keys.join(self.sessions, on="session_key", maintain_order="left")
        found: list[tuple[pl.DataFrame, Scan]] = []
        by_part = sessions.partition_by("part", "held", as_dict=True, include_key=False)
        for (number, held), own in by_part.items():
            scan = self.parts[number]
            found.append((own, scan if own.height == held else partial(_of, own, scan)))
        return found

    @cached_property
    def _kept(self) -> list[Batch | list[bytes]]:
        """Advice goes through the batches several times, so they are kept, compressed tenfold."""
        builder = BatchBuilder(self.name, self._usual_openings(), self.prices, self.config)
        first, *others = self._own_parts
        return [builder.batch(*first), *(_compressed(builder.batch(*each)) for each in others)]

    def _usual_openings(self) -> dict[bool, float]:
        context = pl.col("context_tokens")
        openings = pl.concat(
            collected(
                scan("steps")
                .filter(context.is_not_null())
                .group_by(THREAD_KEY)
                .agg(context.min_by("step"))
                .select(context, is_main=pl.col("thread") == MAIN_THREAD)
            )
            for _, scan in self._own_parts
        )
        return dict(openings.group_by("is_main").median().iter_rows())


def _of(sessions: pl.DataFrame, scan: Scan, table: str) -> pl.LazyFrame:
    return scan(table).filter(pl.col("session_key").is_in(sessions["session_key"].implode()))


def _compressed(batch: Batch) -> list[bytes]:
    files = [io.BytesIO() for _ in vars(batch)]
    for table, file in zip(vars(batch).values(), files, strict=True):
        table.write_parquet(file, compression_level=1, statistics=False)
    return [file.getvalue() for file in files]


def parts_of(ledger: Cached) -> list[Scan]:
    sized = ((each, each.size()) for each in ledger.segments)
    return [Cached(tuple(group)).scan for group in packed(sized, _BATCH_BYTES)]


def by_agent(sessions: pl.DataFrame, parts: Sequence[Scan], config: RunConfig) -> list[AgentCalls]:
    """The calls of each agent, the agent with most sessions first."""
    groups = (
        sessions.select("session_key", "started_at", "agent")
        .partition_by("agent", as_dict=True, include_key=False)
        .items()
    )
    ranked = sorted(groups, key=lambda each: (-each[1].height, str(each[0])))
    return [AgentCalls(name, own, parts, config) for (name,), own in ranked]
