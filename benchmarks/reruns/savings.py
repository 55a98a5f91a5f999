"""Rerun one task under each setting, and set what it saved beside what `what_if` predicted."""

import json
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.reruns import tasks
from benchmarks.reruns.clis import CLIS, filled
from benchmarks.reruns.session import Plan, Recording, record, recording_in
from benchmarks.reruns.wires import Json
from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.policies import levers

DEFAULT, _OTHER_TASK = "default", "other-task"
# The levers were modelled on the seeds 1 and 2.
_SEED, _OTHER_SEED = 3, 4
# Two runs without a setting differ by far less.
_LEAST_EFFECT = 0.01


@dataclass(frozen=True)
class Outcome:
    setting: str
    took_effect: bool
    # Input tokens. A setting for the cache saves none, and has None.
    default: int | None = None
    measured: int | None = None
    predicted: float | None = None


def rerun(agent: str, installed_in: Path, folder: Path, only: Sequence[str] = ()) -> None:
    cli = CLIS[agent]
    settings = only or cli.settings

    def run(task: tasks.Task, setting: str | None, name: str) -> None:
        config = _snippet(agent, setting) if setting else {}
        record(Plan(cli, str(installed_in), task, config), folder / name)

    task, other = (
        tasks.logs(seed, cli.shows_logs_with, cli.turns_of_logs) for seed in (_SEED, _OTHER_SEED)
    )
    run(task, None, DEFAULT)
    # The size of a summary has to come from somewhere other than the run being predicted.
    run(other, settings[0], _OTHER_TASK)
    for setting in settings:
        run(tasks.delegation() if _is_for_the_cache(agent, setting) else task, setting, setting)


def outcomes(agent: str, folder: Path, only: Sequence[str] = ()) -> Iterator[Outcome]:
    settings = list(only or CLIS[agent].settings)
    default = _input_tokens(recording_in(folder / DEFAULT))
    predictions = _predictions(folder, settings)
    for setting in settings:
        recording = recording_in(folder / setting)
        if _is_for_the_cache(agent, setting):
            is_main = _what_if(agent, setting).lever.threads == "main"
            asking = {call.kind for call in recording.calls if call.counts.asks_for_an_hour}
            yield Outcome(setting, asking == {"main" if is_main else "sub-agent"})
        else:
            measured = _input_tokens(recording)
            took_effect = abs(measured / default - 1) > _LEAST_EFFECT
            yield Outcome(setting, took_effect, default, measured, predictions.get(setting))


def _what_if(agent: str, setting: str) -> levers.WhatIf:
    if change := levers.what_if(setting, levers.agents()[agent]):
        return change
    raise ValueError(f"{agent} has no lever for {setting}.")


def _is_for_the_cache(agent: str, setting: str) -> bool:
    return _what_if(agent, setting).lever.effect == "lifetime"


def _snippet(agent: str, setting: str) -> Json:
    """The very lines that the advice tells a user to paste."""
    change = _what_if(agent, setting)
    text = filled(change.filled(change.lever.snippet), {"PROVIDER": "scripted", "MODEL": "gpt-5"})
    return dict(json.loads(text) if text.startswith("{") else tomllib.loads(text))


def _input_tokens(recording: Recording) -> int:
    return sum(call.counts.context_tokens for call in recording.calls if call.kind != "side")


def _predictions(folder: Path, settings: list[str]) -> dict[str, float | None]:
    default, other = folder / DEFAULT / "trace", folder / _OTHER_TASK / "trace"
    with tempfile.TemporaryDirectory() as scratch:
        session = run_pipeline(default, Path(scratch, "alone")).sessions["session_key"].item()
        run = run_pipeline([default, other], Path(scratch, "both"), what_if=settings)
        replays = run.replays.filter(session_key=session).select(
            "policy", tokens=pl.col("context_tokens") + pl.col("summary_tokens")
        )
    return dict(replays.iter_rows())
