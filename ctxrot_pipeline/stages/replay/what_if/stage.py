"""The rows that `--what-if` adds to the replays."""

from collections.abc import Sequence

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import collected
from ctxrot_pipeline.policies.levers import require_known, what_if
from ctxrot_pipeline.stages.replay.sums import replays_of
from ctxrot_pipeline.stages.replay.what_if.batches import Scan
from ctxrot_pipeline.stages.replay.what_if.calls import by_agent
from ctxrot_pipeline.stages.replay.what_if.effects import replayed_threads


def what_if_tables(
    sessions: pl.DataFrame, parts: Sequence[Scan], config: RunConfig
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """By session and by thread, for the agents that have each setting."""
    agents = by_agent(sessions, parts, config)
    require_known(config.replay.what_if, [each.name for each in agents])
    return replays_of(
        pl.concat(
            collected(threads)
            for text in dict.fromkeys(config.replay.what_if)
            for recorded in agents
            if (change := what_if(text, recorded.agent))
            for threads in replayed_threads(recorded, {text: [change]})
        )
    )
