"""The pipeline's read and analyse stages, run again whenever the input changes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.problems import Severity, nothing_readable
from ctxrot_pipeline.core.tables import problems_in
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.files import find_files
from ctxrot_pipeline.inputs.mirror import mirrored
from ctxrot_pipeline.inputs.stamps import stamp_of
from ctxrot_pipeline.llm.tokens import TokenCounter, prepare_counter
from ctxrot_pipeline.runtime.cache.memo import Memo, digest
from ctxrot_pipeline.runtime.cache.segments import UNIT, Cached, Work
from ctxrot_pipeline.runtime.cache.versions import Versions, stage_versions
from ctxrot_pipeline.runtime.workspace import Workspace
from ctxrot_pipeline.stages.analyse.stage import analysing_work, record_groups
from ctxrot_pipeline.stages.read.gathering import Found, at_hand
from ctxrot_pipeline.stages.read.stage import Read, reading_work
from ctxrot_pipeline.stages.read.survey import Slice, survey
from ctxrot_pipeline.views.tui.background import Background
from ctxrot_pipeline.views.tui.cache_folder import borrow
from ctxrot_pipeline.views.tui.fleet import Fleet

Listener = Callable[[str], None]

_ACTIVITIES = {"read": "Reading", "analyse": "Pricing and finding waste"}


@dataclass(frozen=True)
class Loaded:
    # None while the input holds no session.
    fleet: Fleet | None
    caveat: str = ""
    # Where a bucket's objects lie.
    mirror: Path | None = None


class Loader:
    def __init__(self, config: RunConfig, space: Workspace, background: Background) -> None:
        self.config, self.background = config, background
        # In scratch, so that no raw trace stays behind.
        self._space, self._mirror = space, space.scratch / "mirror"
        self._stamp: int | None = None

    def load_if_changed(self, tell: Listener) -> Loaded | None:
        stamp = self.background.run(partial(_stamp_of_inputs, self.config))
        if stamp == self._stamp:
            return None
        loaded, self._stamp = self._load(tell), stamp
        return loaded

    @cached_property
    def _counter(self) -> TokenCounter:
        return prepare_counter(self.config.tokenizer, self.config.limits.tokenizer_wait_seconds)

    @cached_property
    def _versions(self) -> Versions:
        return stage_versions(self.config, self._counter.path)

    @cached_property
    def _fetched(self) -> list[Found]:
        """Once, since each listing of a bucket is billed."""
        return self.background.run(partial(mirrored, self.config.inputs, self._mirror))

    def _load(self, tell: Listener) -> Loaded:
        config = self.config
        inputs = Memo(self._space.cache / "inputs", self._versions.read)
        if not (slices := self.background.run(partial(_surveyed, config, inputs, self._fetched))):
            return Loaded(None)
        measured = self._stage("read", partial(reading_work, slices, self._counter, config), tell)
        read = Read(measured, [each.unit for each in slices])
        problems = read.in_order("problems").drop(UNIT).collect()
        if (records := record_groups(read)).is_empty():
            if problems.is_empty():
                return Loaded(None)
            raise UsageError(nothing_readable(map(path_text, config.inputs), problems_in(problems)))
        ledger = self._stage("analyse", partial(analysing_work, records, measured, config), tell)
        caveats = []
        if errors := problems.filter(severity=Severity.ERROR.value)["count"].sum():
            caveats.append(f"The input has {counted(int(errors), 'error')}, which `run` lists.")
        if reason := self._counter.fallback_reason:
            caveats.append(f"Text was counted as characters / 4, since {reason}.")
        return Loaded(Fleet.of(ledger, config), " ".join(caveats), self._mirror)

    def _stage(self, stage: str, plan: Callable[[Path], Work], tell: Listener) -> Cached:
        cache = self._space.stage_cache(stage, getattr(self._versions, stage))
        if self._stamp is None:
            borrow(cache, self.config.output)
        work = plan(cache)

        def on_done(done: int) -> None:
            tell(f"{_ACTIVITIES[stage]} ({done} of {len(work.jobs)} batches)…")

        on_done(0)
        return work.done.plus(self.background.run_all(work.jobs, on_done))


def _surveyed(config: RunConfig, memo: Memo, fetched: list[Found]) -> list[Slice]:
    return survey(config, memo, at_hand(config, fetched))


def _stamp_of_inputs(config: RunConfig) -> int:
    found = find_files((path for path in config.inputs if not url_of(path)), [config.output])
    return digest([(bytes(each), stamp_of(each)) for each in found if isinstance(each, Path)])
