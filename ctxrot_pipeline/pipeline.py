"""The order of the stages. They pass paths and small records; data moves as Parquet."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ctxrot_pipeline.config import NAMED_TOKENIZERS, Filters, RunConfig
from ctxrot_pipeline.core.errors import NothingToReportError, UsageError
from ctxrot_pipeline.core.times import as_utc, time_zone
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.copies import kept_folder
from ctxrot_pipeline.inputs.files import is_stream, require_paths
from ctxrot_pipeline.llm.tokens import TokenCounter, prepare_counter
from ctxrot_pipeline.policies.files import with_loaded_policies
from ctxrot_pipeline.policies.levers import require_known
from ctxrot_pipeline.privacy.stand_ins import StandIns
from ctxrot_pipeline.runtime.buckets import require_driver
from ctxrot_pipeline.runtime.cache.memo import Memo
from ctxrot_pipeline.runtime.cache.segments import Cached, Work
from ctxrot_pipeline.runtime.cache.versions import Versions, stage_versions
from ctxrot_pipeline.runtime.executors import Executor, releasing, take_part
from ctxrot_pipeline.runtime.publishing import keep_summary, publish, require_free_names
from ctxrot_pipeline.runtime.uploading import shared_names, upload
from ctxrot_pipeline.runtime.workspace import Workspace, open_workspace
from ctxrot_pipeline.stages.analyse.stage import analysing_work, record_groups
from ctxrot_pipeline.stages.compare.gate import require_valid
from ctxrot_pipeline.stages.compare.stage import compared_and_gated
from ctxrot_pipeline.stages.deep.consent import Consent
from ctxrot_pipeline.stages.fleet.outcomes import Outcomes, read_outcomes
from ctxrot_pipeline.stages.fleet.reuse import LastFleet, fleet_key
from ctxrot_pipeline.stages.fleet.stage import assemble, require_sessions
from ctxrot_pipeline.stages.fleet.summary import BatchCounts, Summary
from ctxrot_pipeline.stages.fleet.table_files import TableFiles
from ctxrot_pipeline.stages.read.gathering import gather
from ctxrot_pipeline.stages.read.stage import Read, keep_sources, reading_work, within_reach
from ctxrot_pipeline.stages.read.survey import survey
from ctxrot_pipeline.stages.replay.stage import replaying_work
from ctxrot_pipeline.views.fleet.model import RunResult
from ctxrot_pipeline.views.writing import write_reports


def pipeline(config: RunConfig, executor: Executor, consent: Consent | None = None) -> RunResult:
    config, consent = checked(config), consent or Consent()
    if config.deep.enabled:
        # Only now, since they load the price list, which a run on a full cache doesn't need.
        from ctxrot_pipeline.stages.deep.diagnose import require_ready
        from ctxrot_pipeline.stages.deep.stage import diagnose_flagged

        require_ready(config, consent)
    outcomes = read_outcomes(config.outcomes) if config.outcomes else Outcomes()
    wait = config.limits.tokenizer_wait_seconds
    counter = executor.run("tokenizer", partial(prepare_counter, config.tokenizer, wait))
    versions = stage_versions(config, counter.path)
    with open_workspace(config.output, config.fresh) as space:
        require_free_names(space)
        keep_summary(space.output)
        with releasing(executor):
            stages = _CachedStages(executor, space, versions, counter, config)
            read, ledger, replays = stages.in_order()
        files, deep = TableFiles(space, config.report, StandIns(config), space.run_id), None
        figures = stages.figures(read, ledger, replays, outcomes, files)
        summary = executor.run("judge", partial(compared_and_gated, figures, config, space))
        if config.deep.enabled:
            deep = executor.run("deep", partial(diagnose_flagged, config, consent, files))
        summary = replace(summary, deep=deep, batches=BatchCounts(*stages.batches.values()))
        memo = Memo(space.cache / "report", versions.report)
        # The pages get new workers, as the old ones would hold their memory through all the above.
        with releasing(executor):
            take_part(executor)
            report = executor.run(
                "report", partial(write_reports, summary, ledger, config, files, memo, executor)
            )
        shared = shared_names(space.staged)
        executor.run("publish", partial(publish, space, config.report.links))
        if config.publish:
            executor.run("upload", partial(upload, config.output, shared, config.publish))
    return RunResult(config.output, report)


@dataclass
class _CachedStages:
    executor: Executor
    space: Workspace
    versions: Versions
    counter: TokenCounter
    config: RunConfig
    batches: dict[str, int] = field(default_factory=dict)

    def in_order(self) -> tuple[Read, Cached, Cached]:
        counter, config = self.counter, self.config
        inputs = Memo(self.space.cache / "inputs", self.versions.read)
        slices = self.executor.run("discover", lambda: survey(config, inputs, gather(config)))
        if not slices:
            places = ", ".join(map(path_text, config.inputs))
            raise NothingToReportError(f"There are no files in {places}.")
        if config.dask:
            counter = within_reach(counter, self.space.scratch)
        measured = self._stage("read", partial(reading_work, slices, counter, config))
        take_part(self.executor)
        if config.keep:
            kept = kept_folder(config.output)
            self.executor.run("keep", partial(keep_sources, slices, measured, kept, config.keep))
        read = Read(measured, [each.unit for each in slices])
        records = self.executor.run("group", partial(record_groups, read))
        require_sessions(records, read, config)
        ledger = self._stage("analyse", partial(analysing_work, records, measured, config))
        return read, ledger, self._stage("replay", partial(replaying_work, records, ledger, config))

    def figures(
        self, read: Read, ledger: Cached, replays: Cached, outcomes: Outcomes, files: TableFiles
    ) -> Summary:
        """Stages the fleet's tables, and adds them up."""
        run, counter, config = self.executor.run, self.counter, self.config
        memo = Memo(self.space.cache / "fleet", self.versions.fleet)
        last = LastFleet(memo, fleet_key(read, ledger, outcomes, counter, config), files)
        # A deep analysis adds to the tables, and so to their aliases.
        if config.deep.enabled or not (figures := run("reuse", last.taken_over)):
            # Only now, since it loads the price list and NumPy.
            from ctxrot_pipeline.stages.advice.stage import with_advice
            from ctxrot_pipeline.stages.fleet.overview import Overview
            from ctxrot_pipeline.stages.fleet.summarise import summarise

            tally = run(
                "assemble", partial(assemble, read, ledger, replays, outcomes, config, files)
            )
            tables = Overview.read(self.space.tables)
            figures = run(
                "summarise", partial(summarise, tally, tables, counter, config, self.space.run_id)
            )
            figures = run("advise", partial(with_advice, figures, tables, ledger, config))
        last.remember(figures)
        return figures

    def _stage(self, stage: str, plan: Callable[[Path], Work]) -> Cached:
        cache = self.space.stage_cache(stage, getattr(self.versions, stage))
        work = self.executor.run(f"plan-{stage}", partial(plan, cache))
        self.batches[stage] = len(work.jobs)
        return work.done.plus(self.executor.run_all(stage, work.jobs))


def checked(config: RunConfig) -> RunConfig:
    """Refuse what can't work, and make paths absolute: a worker may start in another folder."""
    if not config.inputs:
        raise UsageError("No input was given: use --input, or `input` in the config file.")
    require_valid(config.gate)
    require_known(config.replay.what_if)
    output = Path(os.path.realpath(config.output))
    _require_usable_places(config, output)
    is_named = config.tokenizer in NAMED_TOKENIZERS
    return replace(
        with_loaded_policies(config),
        inputs=tuple(path if url_of(path) else path.resolve() for path in config.inputs),
        output=output,
        filters=_from_now(config.filters),
        timezone=time_zone(config.timezone).key,
        gate=replace(
            config.gate, baseline=config.gate.baseline and config.gate.baseline.absolute()
        ),
        config_file=config.config_file and config.config_file.absolute(),
        outcomes=config.outcomes and config.outcomes.absolute(),
        tokenizer=config.tokenizer if is_named else str(Path(config.tokenizer).absolute()),
    )


def _require_usable_places(config: RunConfig, output: Path) -> None:
    local = [path for path in config.inputs if not url_of(path)]
    # With kept copies, it takes the run to tell whether an input that is gone still counts.
    if not (config.keep and os.path.isdir(kept_folder(output))):  # noqa: PTH112 - never raises
        require_paths(local)
    for url in filter(None, [*map(url_of, config.inputs), url_of(config.publish or "")]):
        require_driver(url)
    for path in local:
        if is_stream(path):
            raise UsageError(f"The input {path} is a pipe or a device; save it to a file first.")
        if path.resolve().is_relative_to(output):
            raise UsageError(
                f"The input {path_text(path)} is within the output folder, which is never read; "
                "choose another --output."
            )
    if config.publish:
        taken = {output, *(path if url_of(path) else path.resolve() for path in config.inputs)}
        target = Path(config.publish.removeprefix("file://"))
        if (target if url_of(target) else target.resolve()) in taken:
            raise UsageError("--publish names an input or the output; give it a place of its own.")


def _from_now(filters: Filters) -> Filters:
    """A rolling window starts where the run's first check put it."""
    if filters.window is None or filters.since:
        return filters
    since = datetime.now(UTC).replace(microsecond=0) - filters.window
    if filters.until and as_utc(filters.until) < since:
        raise UsageError("--since counts back to later than --until, so no session could match.")
    return replace(filters, since=since)
