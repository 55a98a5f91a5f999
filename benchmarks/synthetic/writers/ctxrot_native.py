"""ctxrot's own JSONL export: the rows of a store, one session per line."""

from collections.abc import Iterable
from pathlib import Path

from ..model import Json, Run
from .ctxrot_rows import VERSION, rows
from .files import write_jsonl


def write(path: Path, runs: Iterable[Run]) -> None:
    write_jsonl(path, map(_record, runs))


def _record(run: Run) -> Json:
    recorded = rows(run)
    return {
        "ctxrot_version": VERSION,
        "session": recorded.session,
        "summary": recorded.summary(),
        "lm_calls": recorded.lm_calls,
        "tool_calls": recorded.tool_calls,
    }
