"""Sound opentraces records, followed by copies of the last one with a fault each."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..model import Json, Run
from .files import write_text
from .opentraces import record


def write(path: Path, runs: Iterable[Run]) -> None:
    sound = list(runs)

    def copy(fault: str) -> Json:
        return record(sound[-1]) | {"trace_id": fault, "session_id": fault}

    wrong_type = copy("invalid-wrong-type")
    wrong_type["steps"][1]["token_usage"]["output_tokens"] = "many"
    bad_role = copy("invalid-bad-role")
    bad_role["steps"][1]["role"] = "robot"
    missing_ids = copy("invalid-missing-ids")
    del missing_ids["trace_id"], missing_ids["session_id"]
    broken_json = json.dumps(copy("invalid-broken-json")).replace('"steps":', '"steps"')
    truncated = json.dumps(copy("invalid-truncated"))

    records = [*map(record, sound), wrong_type, bad_role, missing_ids]
    lines = [*map(json.dumps, records), broken_json, truncated[: len(truncated) // 2]]
    write_text(path, ["\n".join(lines)])
