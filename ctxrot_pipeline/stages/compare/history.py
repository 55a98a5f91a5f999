"""The summaries of earlier runs."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec

from ctxrot_pipeline.runtime.workspace import HISTORY_FOLDER
from ctxrot_pipeline.stages.fleet.summary import Advice, Day, Saving, Totals, WeeklyBudget, Windows

_LATEST = 90


class EarlierLesson(msgspec.Struct):
    id: str
    stopped: bool


class EarlierRun(msgspec.Struct):
    created_at: datetime
    totals: Totals
    budget: WeeklyBudget | None = None
    days: list[Day] = []
    advice: list[Advice] = []
    advice_together: Saving | None = None
    windows: Windows | None = None
    lessons: list[EarlierLesson] = []


def earlier_runs(output: Path) -> list[EarlierRun]:
    """The summaries in the folder's history, the latest first."""
    return list(islice(_runs(output), _LATEST))


def last_run_before(output: Path, moment: datetime) -> EarlierRun | None:
    """The last run made before then, or a later one that saw no call from that day on."""
    for run in _runs(output):
        if run.created_at < moment or (run.days and run.days[-1].day < moment.date()):
            return run
    return None


def _runs(output: Path) -> Iterator[EarlierRun]:
    """Reads the history, the latest first, and passes over files that are no summary."""
    for path in sorted((output / HISTORY_FOLDER).glob("[0-9]*.json"), reverse=True):
        with suppress(OSError, msgspec.DecodeError):
            yield msgspec.json.decode(path.read_bytes(), type=EarlierRun)
