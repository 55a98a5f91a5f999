"""The run of `one_run.py` in the databases of OpenCode and MLflow."""

import json
import sqlite3
from contextlib import closing

from tests.traces.formats.one_run import FOLDER, mlflow, opencode


def write_database(path, **tables):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        for name, rows in tables.items():
            db.execute(f"CREATE TABLE {name} ({', '.join(rows[0])})")
            marks = ", ".join("?" * len(rows[0]))
            db.executemany(
                f"INSERT INTO {name} VALUES ({marks})", [[*row.values()] for row in rows]
            )
    return path


def opencode_database(path):
    (export,) = opencode()
    own, created = {"session_id": "ses_main"}, export["info"]["time"]["created"]
    listed = list(enumerate(export["messages"]))
    return write_database(
        path,
        session=[
            {"id": "ses_main", "parent_id": None, "directory": FOLDER, "time_created": created}
        ],
        message=[
            {"id": f"m{n}", **own, "time_created": n, "data": json.dumps(m["info"])}
            for n, m in listed
        ],
        part=[
            {"id": f"p{n}{k}", "message_id": f"m{n}", **own, "data": json.dumps(part)}
            for n, m in listed
            for k, part in enumerate(m["parts"])
        ],
        credential=[{"value": "never read"}],
    )


def mlflow_database(path, trace=None, **totals):
    trace = trace or mlflow()[0]
    metadata = trace["info"]["trace_metadata"].items()
    return write_database(
        path,
        trace_info=[{"request_id": "tr-1", "timestamp_ms": 1, **totals}],
        trace_request_metadata=[{"key": k, "value": v, "request_id": "tr-1"} for k, v in metadata]
        or [{"key": "mlflow.user", "value": "ann", "request_id": "tr-1"}],
        spans=[
            {
                "trace_id": "tr-1",
                "start_time_unix_nano": s["start_time_unix_nano"],
                "content": json.dumps(s),
            }
            for s in trace["data"]["spans"]
        ],
        assessments=[
            {
                "trace_id": "tr-1",
                "name": "correctness",
                "value": '"yes"',
                "valid": 1,
                "assessment_type": "feedback",
            }
        ],
    )
