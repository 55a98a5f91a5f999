"""The columns that say what users and agents meant. Many sessions are read at once, for speed."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import xxhash

from ctxrot_pipeline.stages.read.signs import readings
from ctxrot_pipeline.stages.read.signs.classifier import Classifiers
from ctxrot_pipeline.stages.read.signs.messages import Signs
from ctxrot_pipeline.stages.read.signs.turns import Turn, turns_of
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.stages.read.tool_calls.steps import StepActions
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session

STEP_COLUMNS = ("says_done", "says_blocked", "concedes", "names_cause")
MESSAGE_COLUMNS = (
    *("is_turn", "push_back", "pushes_back", "shows_failure", "repeats_symptom", "failure_hash"),
)


class Dialogue:
    """Add sessions in the order of their rows. Each table can be completed once."""

    def __init__(self, wording: Wording, classifiers: Classifiers) -> None:
        self._wording, self._classifiers = wording, classifiers
        self._step_rows = self._message_rows = 0
        # All three go by row. A report is the reply with which an agent hands back after working.
        self._turns: dict[int, Turn] = {}
        self._reports: dict[int, str] = {}
        self._answers: dict[int, str] = {}

    def add(self, session: Session, signs: Sequence[Signs], actions: Sequence[StepActions]) -> None:
        for turn in turns_of(session, signs, actions):
            self._turns[self._message_rows + turn.position] = turn
            if turn.answer_step:
                self._answers[self._step_rows + turn.answer_step - 1] = turn.answer
        has_worked = False
        for row, (step, own) in enumerate(
            zip(session.steps, actions, strict=True), self._step_rows
        ):
            if step.thread == MAIN_THREAD and not step.failed:
                if has_worked and step.text and not own.acts:
                    self._reports[row] = step.text
                has_worked = own.acts
        self._step_rows += len(session.steps)
        self._message_rows += len(session.messages)

    def completed_steps(self, steps: pl.DataFrame) -> pl.DataFrame:
        """`steps` has the `opening` of each reply, for the phrases of the settings."""
        classifiers, reports = self._classifiers, list(self._reports.values())

        def marked(texts: dict[int, str], holds: np.ndarray) -> pl.Expr:
            marks = np.zeros(steps.height, bool)
            marks[list(texts)] = holds
            return pl.lit(pl.Series(marks))

        def says(name: str) -> pl.Expr:
            pattern = self._wording.column_pattern(name)
            said = pl.col("opening").str.contains(pattern) if pattern else pl.lit(False)
            return said.fill_null(False)

        done = readings.opening_log_odds(classifiers, readings.DONE, reports)
        answers = list(self._answers.values())
        conceding = readings.opening_log_odds(classifiers, readings.CONCEDES, answers)
        return steps.with_columns(
            says_done=marked(self._reports, done > 0) | (says("done") & ~pl.col("acts")),
            says_blocked=marked(self._reports, readings.say_blocked(classifiers, reports)),
            concedes=marked(self._answers, conceding > 0) | says("concession"),
            names_cause=says("cause"),
        )

    def completed_messages(self, messages: pl.DataFrame) -> pl.DataFrame:
        turns = readings.judged(self._classifiers, self._wording, list(self._turns.values()))

        def column(values: Sequence[object], kind: type[pl.DataType]) -> pl.Series:
            unknown = pl.repeat(None, messages.height, dtype=kind, eager=True)
            return unknown.scatter(list(self._turns), pl.Series(values, dtype=kind))

        failures = [
            turn.failure and xxhash.xxh3_64_intdigest(turn.failure.encode()) for turn in turns
        ]
        repeats = [turn.repeats_symptom for turn in turns]
        return messages.with_columns(
            push_back=column([turn.push_back for turn in turns], pl.Float64),
            failure_hash=column(failures, pl.UInt64),
            repeats_symptom=column(repeats, pl.Boolean).fill_null(False),
        ).with_columns(
            is_turn=pl.col("push_back").is_not_null(),
            pushes_back=pl.col("push_back").fill_null(0) >= readings.LIKELY,
            shows_failure=pl.col("failure_hash").is_not_null(),
        )
