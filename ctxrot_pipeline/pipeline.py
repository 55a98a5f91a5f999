"""The order of the stages. They pass paths and small records; data moves as Parquet."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ctxrot_pipeline.cache.memo import Memo
from ctxrot_pipeline.cache.segments import Cached
from ctxrot_pipeline.cache.versions import Versions, code_version, stage_versions
from ctxrot_pipeline.caller import Caller
from ctxrot_pipeline.config import NAMED_TOKENIZERS, RunConfig
from ctxrot_pipeline.errors import NothingToReportError, UsageError
from ctxrot_pipeline.executors import Executor, releasing
from ctxrot_pipeline.gate.checks import require_valid
from ctxrot_pipeline.ingest.survey import survey
from ctxrot_pipeline.ledger.outcomes import Outcomes, read_outcomes
from ctxrot_pipeline.publishing import keep_summary, publish, require_free_names
from ctxrot_pipeline.report.model import Report
from ctxrot_pipeline.report.painter import Painter
from ctxrot_pipeline.sources.files import is_stream, path_text, require_paths
from ctxrot_pipeline.stages.assembling import assemble, require_sessions
from ctxrot_pipeline.stages.diagnosing import diagnosing_work, record_groups, replaying_work
from ctxrot_pipeline.stages.reading import Read, reading_work, within_reach
from ctxrot_pipeline.stages.reporting import summarise, write_reports
from ctxrot_pipeline.stages.table_files import TableFiles
from ctxrot_pipeline.stages.work import Work
from ctxrot_pipeline.summary import BatchCounts, Summary
from ctxrot_pipeline.times import time_zone
from ctxrot_pipeline.tokens import TokenCounter, prepare_counter
from ctxrot_pipeline.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class RunResult:
    output: Path
    report: Report

    @property
    def summary(self) -> Summary:
        return self.report.summary


def pipeline(config: RunConfig, executor: Executor, caller: Caller | None = None) -> RunResult:
    config, caller = checked(config), caller or Caller()
    if config.deep.enabled:
        # Only now, since they load the price list, which a run on a full cache doesn't need.
        from ctxrot_pipeline.examination import require_ready
        from ctxrot_pipeline.stages.examining import examine_flagged

        require_ready(config, caller)
    outcomes = read_outcomes(config.outcomes) if config.outcomes else Outcomes()
    wait = config.limits.tokenizer_wait_seconds
    counter = executor.run("tokenizer", partial(prepare_counter, config.tokenizer, wait))
    versions = stage_versions(config, counter.path)
    with open_workspace(config.output, config.fresh) as space, closing(Painter(config)) as painter:
        require_free_names(space)
        keep_summary(space.output)
        with releasing(executor):
            stages = _CachedStages(executor, painter, space, versions)
            cached = stages.in_order(counter, config)
        files, deep = TableFiles(space, config.report), None
        tally = executor.run("reconcile", partial(assemble, *cached, outcomes, config, files))
        if config.deep.enabled:
            deep = executor.run("deep", partial(examine_flagged, config, caller, files))
        summary = executor.run("summarise", partial(summarise, tally, counter, config, space))
        summary = replace(summary, deep=deep, batches=BatchCounts(**stages.batches))
        memo = Memo(space.cache / "report", versions.report)
        report = executor.run(
            "report", partial(write_reports, summary, config, space, memo, painter)
        )
        executor.run("publish", partial(publish, space, config.report.links))
    return RunResult(config.output, report)


@dataclass
class _CachedStages:
    executor: Executor
    painter: Painter
    space: Workspace
    versions: Versions
    batches: dict[str, int] = field(default_factory=dict)

    def in_order(self, counter: TokenCounter, config: RunConfig) -> tuple[Read, Cached, Cached]:
        inputs = Memo(self.space.cache / "inputs", code_version("read"))
        slices = self.executor.run("discover", partial(survey, config, inputs))
        if not slices:
            places = ", ".join(map(path_text, config.inputs))
            raise NothingToReportError(f"There are no files in {places}.")
        if config.dask:
            counter = within_reach(counter, self.space.scratch)
        measured = self._stage("read", partial(reading_work, slices, counter, config))
        read = Read(measured, [each.unit for each in slices])
        records = self.executor.run("group", partial(record_groups, read))
        require_sessions(records, read, config)
        ledger = self._stage("diagnose", partial(diagnosing_work, records, measured, config))
        return read, ledger, self._stage("replay", partial(replaying_work, records, ledger, config))

    def _stage(self, stage: str, plan: Callable[[Path], Work]) -> Cached:
        cache = self.space.stage_cache(stage, getattr(self.versions, stage))
        work = self.executor.run(f"plan-{stage}", partial(plan, cache))
        self.batches[stage] = len(work.jobs)
        # Little work leaves a core idle.
        if stage == "read" and len(work.jobs) == 1:
            self.painter.start()
        return work.done.plus(self.executor.run_all(stage, work.jobs))


def checked(config: RunConfig) -> RunConfig:
    """Refuse what can't work, and make paths absolute: a worker may start in another folder."""
    if not config.inputs:
        raise UsageError("No input was given: use --input, or `input` in the config file.")
    require_paths(config.inputs)
    require_valid(config.gate)
    output = Path(os.path.realpath(config.output))
    for path in config.inputs:
        if is_stream(path):
            raise UsageError(f"The input {path} is a pipe or a device; save it to a file first.")
        if path.resolve().is_relative_to(output):
            raise UsageError(
                f"The input {path_text(path)} is within the output folder, which is never read; "
                "choose another --output."
            )
    is_named = config.tokenizer in NAMED_TOKENIZERS
    return replace(
        config,
        inputs=tuple(path.resolve() for path in config.inputs),
        output=output,
        timezone=time_zone(config.timezone).key,
        gate=replace(
            config.gate, baseline=config.gate.baseline and config.gate.baseline.absolute()
        ),
        config_file=config.config_file and config.config_file.absolute(),
        outcomes=config.outcomes and config.outcomes.absolute(),
        tokenizer=config.tokenizer if is_named else str(Path(config.tokenizer).absolute()),
    )
