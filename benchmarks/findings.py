"""Draw findings for a reader to label, or count the labels that they were given."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.quality import print_table
from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.api import PipelineResult
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.stages.analyse.findings.kinds import BUILT_IN
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.stages.read.texts import session_texts

Row = dict[str, Any]

_DRAWN, _STEPS_SHOWN, _CALLS_SHOWN = 60, 14, 5
_LABELS = {"right": "True", "arguable": "Arguable", "wrong": "False"}


def drawn(run: PipelineResult, seed: int) -> pl.DataFrame:
    """At random, taking each kind in turn, so that rare kinds are judged too."""
    named = run.findings.join(run.sessions.select("session_key", "session_id"), on="session_key")
    return (
        named.sort("session_key", "first_step", "kind", "last_step", "call")
        .sample(fraction=1, shuffle=True, seed=seed)
        .sort(pl.int_range(pl.len()).over("kind"), maintain_order=True)
        .head(_DRAWN)
    )


def sheet(run: PipelineResult, findings: pl.DataFrame) -> Iterator[str]:
    """What a reader needs to judge each finding: its claim, and its steps."""
    texts = session_texts(run, findings["session_key"].unique().to_list(), RunConfig())
    meanings = {kind.name: kind.meaning for kind in BUILT_IN}
    for each in findings.to_dicts():
        yield f"\n## {each['session_id']},{each['kind']},{each['first_step']}"
        yield f"This kind means: {meanings[each['kind']]}."
        yield f"It says: {each['tool_name'] or ''} {each['path'] or ''}: {each['evidence']}"
        yield f"Steps {each['first_step']} to {each['last_step']} of thread {each['thread']}."
        yield f"Source: {each['source_file']}, line {each['source_line']}"
        for step in _steps_to_show(run, each).to_dicts():
            yield from _quoted(step, texts[each["session_key"]])


def _steps_to_show(run: PipelineResult, finding: Row) -> pl.DataFrame:
    """All of a short finding. Of a long one, its evidence and every turn, with their neighbours."""
    key, step = finding["session_key"], pl.col("step")
    thread = run.steps.filter(session_key=key, thread=finding["thread"])
    marked = {*finding["evidence_steps"], finding["first_step"], finding["last_step"]}
    is_within = step.is_between(finding["first_step"], finding["last_step"])
    if thread.filter(is_within).height <= _STEPS_SHOWN:
        shown = is_within | step.is_in(marked)
    else:
        turns = run.turns.filter(is_within, session_key=key)["step"]
        shown = step.is_in([*marked, *turns])
    return thread.filter(shown | shown.shift(1) | shown.shift(-1))


def _quoted(row: Row, text: SessionText) -> Iterator[str]:
    if (step := text.step(row["step"])) is None:
        return
    yield from (f"IN THE USER'S ROLE: {_cut(heard, 600)}" for heard in text.heard(row["step"]))
    yield (
        f"STEP {row['step']} at {str(row['timestamp'])[5:19]}, {row['model']} read "
        f"{row['context_tokens']}, {row['cache_read_tokens']} from the cache: "
        f"{_cut(step.text, 400)}"
    )
    for call in step.tool_calls[:_CALLS_SHOWN]:
        size = f"{len(call.output or '')} characters"
        arguments = _cut(call.arguments_text(), 400)
        yield f"  {call.name} {arguments} -> ({size}) {_cut(call.output, 300)}"


def _cut(text: str | None, length: int) -> str:
    flat, half = " ".join((text or "").split()), length // 2
    return flat if len(flat) <= length else f"{flat[:half]} [...] {flat[-half:]}"


def print_verdicts(labels: pl.DataFrame) -> None:
    """All labels count, so that dropping a false finding afterwards doesn't mend the figure."""
    if unknown := set(labels["label"]) - set(_LABELS):
        raise SystemExit(f"A label must be one of {', '.join(_LABELS)}, and not {unknown.pop()}.")
    groups = {("All",): labels} | dict(sorted(labels.partition_by("kind", as_dict=True).items()))
    print_table(
        ["Kind", *_LABELS.values()],
        (
            [kind, *((g["label"] == word).sum() for word in _LABELS)]
            for (kind,), g in groups.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    draw = commands.add_parser("draw", help="print a sheet of findings to label")
    draw.add_argument("traces", type=Path, nargs="+")
    draw.add_argument("--seed", type=int, default=0)
    count = commands.add_parser("count", help="print how many were true")
    count.add_argument("labels", type=Path, help="a CSV of session_id, kind, first_step and label")
    options = parser.parse_args()
    if options.command == "count":
        print_verdicts(pl.read_csv(options.labels))
        return
    with tempfile.TemporaryDirectory() as output:
        run = run_pipeline(options.traces, output, policies="recorded")
        print("\n".join(sheet(run, drawn(run, options.seed))))


if __name__ == "__main__":
    main()
