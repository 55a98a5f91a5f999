"""The kinds of finding. Of two that claim a token from the same step, the first listed has it."""

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.plugins import plugins
from ctxrot_pipeline.stages.analyse.findings import (
    blocked,
    cache,
    errors,
    friction,
    loops,
    progress,
    reads,
    relapses,
    replies,
    weight,
)
from ctxrot_pipeline.stages.analyse.findings.model import Kind

BUILT_IN = (
    loops.LOOP,
    loops.POLLING,
    errors.FAILED_RETRY,
    errors.ERROR_RUN,
    reads.STALE_READ,
    weight.LARGE_OUTPUT,
    weight.IMAGE,
    weight.TANGENT,
    replies.COLLAPSE,
    replies.REPETITION,
    cache.CACHE_BREAK,
    cache.CACHE_EXPIRY,
    cache.MODEL_SWITCH,
    cache.UNCACHED_PREFIX,
    blocked.BLOCKED,
    errors.REFUSED_EDITS,
    progress.NO_PROGRESS,
    relapses.RELAPSE,
    progress.REVERSAL,
    progress.FORGETTING,
    friction.FALSE_DONE,
    friction.CORRECTIONS,
)


def kinds(config: RunConfig) -> dict[str, Kind]:
    """The built-in kinds and then those of plug-ins, by name."""
    found: dict[str, Kind] = {}
    for kind in (*BUILT_IN, *plugins("findings", config.plugins)):
        if found.setdefault(kind.name, kind) is not kind:
            raise UsageError(f"Two findings are named {kind.name}; rename the plug-in's.")
    return found
