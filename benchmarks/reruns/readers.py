"""Set our tables for the repair task beside what the server counted and the script did."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePath

import polars as pl

from benchmarks.reruns import tasks
from benchmarks.reruns.clis import CLIS, Kind
from benchmarks.reruns.server import Call
from benchmarks.reruns.session import Plan, Recording, record, recording_in
from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.api import PipelineResult
from ctxrot_pipeline.traces.model import MAIN_THREAD, SIDE_THREAD, SUMMARY_THREAD

_COUNTS = ("context_tokens", "cache_read_tokens", "output_tokens")
# Less than one of the task's logs, so a result that is wrongly kept or dropped shows.
_MOST_TOKENS_ASTRAY = 800
_IN_MAIN = pl.col("thread") == MAIN_THREAD
_IS_ASIDE = pl.col("thread").str.starts_with(SIDE_THREAD)
_THREADS: dict[Kind, pl.Expr] = {"main": _IN_MAIN, "sub-agent": ~_IN_MAIN & ~_IS_ASIDE}


@dataclass(frozen=True)
class Check:
    subject: str
    expected: object
    found: object


def rerun(agent: str, installed_in: Path, folder: Path) -> None:
    record(Plan(CLIS[agent], str(installed_in), tasks.repair(), CLIS[agent].small_context), folder)


def checks(agent: str, folder: Path) -> list[Check]:
    recording = recording_in(folder)
    with tempfile.TemporaryDirectory() as scratch:
        run = run_pipeline(folder / "trace", scratch, tokenizer="chars")
        return [
            *_of_the_session(agent, recording, run),
            *_of_the_counts(agent, recording.calls, run.steps.filter(copied=False)),
            *_of_the_actions(recording.calls, run),
            *_of_the_context(agent, recording.calls, run),
        ]


def _of_the_session(agent: str, recording: Recording, run: PipelineResult) -> Iterator[Check]:
    yield Check("Sessions", [agent], run.sessions["format"].to_list())
    yield Check(
        "Warnings", [], run.problems.filter(pl.col("severity") != "note")["message"].to_list()
    )
    yield Check("Typed prompts", recording.prompts, run.turns.height)


def _of_the_counts(agent: str, calls: list[Call], steps: pl.DataFrame) -> Iterator[Check]:
    recorded = [call for call in calls if call.kind not in CLIS[agent].unrecorded]
    # Pi may write one summary in two calls, and records their sum.
    joined = sum(one.kind == other.kind == "summary" for one, other in pairwise(recorded))
    yield Check("Calls", len(recorded) - joined, steps.height)
    summaries = [_counts(call) for call in recorded if call.kind == "summary"]
    writes_one = pl.col("thread").str.starts_with(SUMMARY_THREAD) | pl.col("summarises")
    yield Check("Calls for a summary", len(summaries) - joined, steps.filter(writes_one).height)
    for name in _COUNTS:
        total = sum(getattr(call.counts, name) for call in recorded)
        yield Check(f"The sum of {name}", total, steps[name].sum())
    for kind, is_own in _THREADS.items():
        expected = [_counts(call) for call in calls if call.kind == kind]
        found = steps.filter(is_own).select(pl.col(_COUNTS).fill_null(0)).rows()
        # Codex has its summaries' calls among the steps.
        yield Check(f"Each {kind} call", expected, [row for row in found if row not in summaries])


def _of_the_actions(calls: list[Call], run: PipelineResult) -> Iterator[Check]:
    """Steps are told by the size of their context, which differs for every call."""
    size_of = dict(run.steps.select("step", "context_tokens").rows())
    actions = {call.counts.context_tokens: call.action for call in calls if call.action}

    def sizes(steps: pl.Series) -> list[int]:
        return sorted(size_of[step] for step in steps.drop_nulls())

    yield Check("Tool calls", sorted(actions), sizes(run.tool_calls["step"]))
    failed = sorted(size for size, action in actions.items() if action.fails)
    yield Check("Failed tool calls", failed, sizes(run.tool_calls.filter("failed")["step"]))

    accesses = run.file_accesses.select("step", "effect", "path").rows()
    named = {(size_of[step], effect, PurePath(path).name) for step, effect, path in accesses}
    effects = {"read": "read", "edit": "write"}
    touched = {
        (size, effects[action.tool], action.arguments["PATH"])
        for size, action in actions.items()
        if action.tool in effects and not action.fails
    }
    yield Check("Files read and edited", touched, named & touched)

    looping = [s for s, a in actions.items() if tasks.FAILING_COMMAND in a.arguments.values()]
    loops = run.findings.filter(kind="loop").select("first_step", "last_step").rows()
    found = [(size_of[first], size_of[last]) for first, last in loops]
    yield Check("The loop", [(looping[0], looping[-1])], found)

    launches = [size for size, action in actions.items() if action.tool == "delegate"]
    parents = run.steps.filter(_THREADS["sub-agent"])["parent_step"].unique()
    yield Check("The sub-agent's parent", launches, sizes(parents))
    yield Check("Missing sub-agents", 0, run.steps["missing_sub_agents"].sum())


def _of_the_context(agent: str, calls: list[Call], run: PipelineResult) -> Iterator[Check]:
    main = [call for call in calls if call.kind == "main"]
    after_a_summary = [
        call.counts.context_tokens
        for before, call in pairwise(main)
        if call.summary_read != before.summary_read
    ]
    yield Check("The task forced a compaction", True, bool(after_a_summary))
    compacted = run.steps.filter(pl.col("compaction_source").is_not_null())
    yield Check("Compactions", after_a_summary, compacted["context_tokens"].to_list())

    # What a trace leaves out, such as the tools' definitions, should be much the same every time.
    sizes = [call.counts.context_tokens for call in main]
    steps = run.steps.filter(_IN_MAIN, pl.col("context_tokens").is_in(sizes))
    gaps = {
        size: size - _tokens_held(run, step)
        for step, size in steps.select("step", "context_tokens").rows()
    }
    drifts = {size: gap - gaps.get(sizes[0], 0) for size, gap in gaps.items()}
    most = _MOST_TOKENS_ASTRAY + CLIS[agent].unrecorded_change
    astray = {size: drift for size, drift in drifts.items() if abs(drift) > most}
    yield Check("Contexts that their messages don't add up to", {}, astray)


def _tokens_held(run: PipelineResult, step: int) -> int:
    has_left = (pl.col("left_step") <= step).fill_null(False)
    held = run.messages.filter(_IN_MAIN, pl.col("entered_step") <= step, ~has_left)
    return int(held["tokens"].sum())


def _counts(call: Call) -> tuple[int, ...]:
    return tuple(getattr(call.counts, name) for name in _COUNTS)
