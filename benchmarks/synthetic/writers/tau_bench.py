"""tau-bench results: one JSON array of conversations, with no usage and no times."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..model import Json, Run
from .files import write_text
from .openai_messages import messages

TRIAL = 0


def session_id(run: Run) -> str:
    return f"task-{run.number}-trial-{TRIAL}"


def write(path: Path, runs: Iterable[Run]) -> None:
    write_text(path, [json.dumps([_result(run) for run in runs], indent=1), "\n"])


def _result(run: Run) -> Json:
    return {
        "task_id": run.number,
        "reward": float(run.success),
        "info": {"task": {"instruction": run.script.task, "actions": [], "outputs": []}},
        "traj": messages(run, metered=False),
        "trial": TRIAL,
    }
