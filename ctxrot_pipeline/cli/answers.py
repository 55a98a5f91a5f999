"""Giving the last answer again while nothing that it rests on has changed.

That spares loading Polars and the cache, which is most of the time of a small question.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from ctxrot_pipeline.cli.inputs import loaded, warn_of
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.copies import kept_folder
from ctxrot_pipeline.inputs.stamps import stamp_of
from ctxrot_pipeline.runtime.cache.folders import InputCache
from ctxrot_pipeline.runtime.cache.memo import digest
from ctxrot_pipeline.runtime.cache.versions import stage_versions
from ctxrot_pipeline.views.watching import input_stamp

if TYPE_CHECKING:
    from ctxrot_pipeline.stages.fleet.fleet import Fleet

Answer = TypeVar("Answer")


def answered(
    config: RunConfig, question: str, kind: type[Answer], work: Callable[["Fleet"], Answer]
) -> Answer:
    """`question` names the file in the input's cache that holds the answer."""
    # A bucket or a rolling window can change though no file here does.
    if config.filters.window or any(map(url_of, config.inputs)):
        with loaded(config) as fleet:
            return work(fleet)
    inputs = tuple(path.resolve() for path in config.inputs)
    config = replace(config, inputs=inputs, output=config.output.resolve())
    memo, key = InputCache.of(config).memo(question, _version(config)), _state_of_input(config)
    if stored := memo.get(key):
        warn_of(stored["caveats"])
        return msgspec.convert(stored["answer"], kind)
    with loaded(config, warns=False) as fleet:
        from ctxrot_pipeline.views.caveats import input_caveats

        answer, caveats = work(fleet), input_caveats(fleet)
        if fleet.read.is_lasting() and not fleet.counter.fallback_reason:
            memo.put(key, {"answer": msgspec.to_builtins(answer), "caveats": caveats})
            with suppress(OSError):
                memo.save()
    warn_of(caveats)
    return answer


def _version(config: RunConfig) -> int:
    versions = stage_versions(config, None)
    return digest(versions.fleet, versions.report, repr(config))


def _state_of_input(config: RunConfig) -> int:
    others = [config.outcomes, Path(config.tokenizer), *kept_folder(config.output).rglob("*")]
    # A call without a date is priced as of today.
    today = datetime.now(UTC).date()
    return digest(input_stamp(config), [stamp_of(path) for path in others if path], today)
