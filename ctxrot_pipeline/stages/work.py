"""The batches that a cached stage still has to do."""

from collections.abc import Callable
from dataclasses import dataclass

from ctxrot_pipeline.cache.segments import Cached, Segment


@dataclass(frozen=True)
class Work:
    done: Cached
    jobs: list[Callable[[], Segment]]
