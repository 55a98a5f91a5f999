"""tau-bench result files: an array of runs, each with its messages under `traj`."""

import math
from typing import Any

from ctxrot_pipeline.traces.model import Session
from ctxrot_pipeline.traces.parsing.chat import Chat, chat_session, id_from_place
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.reader import RecordReader

FORMAT = "tau-bench"


def _recognises(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("traj"), list)
        and ("task_id" in value or "reward" in value)
    )


def _read(record: Fields) -> Session:
    task, trial = record.name("task_id"), record.name("trial") or "0"
    session_id = f"task-{task}-trial-{trial}" if task else id_from_place(record.location)
    session = chat_session(FORMAT, session_id, record.location, record.value)
    session.agent = FORMAT
    reward = record.amount("reward")
    session.success = None if reward is None else math.isclose(reward, 1, abs_tol=1e-6)
    chat = Chat(session)
    for message in record.children("traj"):
        for call in chat.add(message):
            # The benchmark's tools report every failure with this prefix.
            call.error = None if call.output is None else call.output.startswith("Error")
    return chat.history.finish()


READER = RecordReader(FORMAT, _recognises, _read)
