"""Querying a store from Python, with the methods and result keys that ctxrot has."""

import json
import os
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from ctxrot_pipeline.config import DEFAULT_STORE
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.times import Window, parse_bound, parse_time
from ctxrot_pipeline.inputs.sqlite import LOCK_WAIT_SECONDS, Query, Result, read_database
from ctxrot_pipeline.recorder.writer import flush_writers
from ctxrot_pipeline.traces.store import layout
from ctxrot_pipeline.traces.store.rows import (
    Row,
    call_rows,
    call_totals,
    known,
    plain_calls,
    without,
)

_SESSION = "id started_at ended_at model mode terminal_state"
_GROWTH = "seq prompt_tokens completion_tokens cache_read_tokens cache_write_tokens cost model"
_CONTENT = (
    "seq messages_json completion prompt_char_count completion_char_count prompt_tokens "
    "completion_tokens"
)


class CtxRotStore:
    """A recorder's store, or ctxrot's. Each query sees all that this process has recorded.

    As in ctxrot, a token count of 0 means that none was reported. With `read_only` the file is
    never changed; without, it is created or upgraded.
    """

    def __init__(
        self, db_path: str | os.PathLike[str] = DEFAULT_STORE, read_only: bool = False
    ) -> None:
        self.path = Path(os.path.realpath(db_path))
        self._read_only = read_only
        flush_writers(self.path)
        if read_only and not self.path.is_file():
            raise UsageError(f"There is no store at {db_path}.")
        try:
            if not read_only:
                self._connect().close()
            if not self._read(layout.is_store):
                raise UsageError(f"{db_path} is a SQLite database, but not a ctxrot store.")
            self._read(layout.require_known_version)
        except (sqlite3.Error, OSError) as error:
            raise UsageError(f"{db_path} can't be opened as a store: {error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Nothing is held between queries, so this only keeps ctxrot's programs working."""

    def get_latest_session_id(self) -> str | None:
        query = "SELECT id FROM sessions ORDER BY started_at DESC, rowid DESC LIMIT 1"
        row = self._read(lambda db: db.execute(query).fetchone())
        return row["id"] if row else None

    def get_session_ids(
        self, since: str | None = None, until: str | None = None, terminal_state: str | None = None
    ) -> list[str]:
        """Oldest first. A bare date in `until` includes that day."""
        first, last = parse_bound(since, "since"), parse_bound(until, "until", end_of_day=True)

        def is_wanted(row: sqlite3.Row) -> bool:
            is_in_range = Window(first, last).holds(parse_time(row["started_at"]))
            return is_in_range and terminal_state in (None, row["terminal_state"])

        query = "SELECT * FROM sessions ORDER BY started_at, rowid"
        return self._read(lambda db: [row["id"] for row in db.execute(query) if is_wanted(row)])

    def get_session(self, session_id: str) -> Row | None:
        """ctxrot's keys, and any `out_of_iterations`, `tags`, `score` and other `purpose`."""
        query = "SELECT * FROM sessions WHERE id = ?"
        found = self._read(lambda db: db.execute(query, (session_id,)).fetchone())
        if found is None:
            return None
        row = dict(found)
        session = _pick(row, _SESSION)
        if row.get("out_of_iterations") is not None:
            session["out_of_iterations"] = bool(row["out_of_iterations"])
        if row.get("tags_json"):
            session["tags"] = json.loads(row["tags_json"])
        purpose = row.get("purpose") if row.get("purpose") != "run" else None
        return session | known(score=row.get("score"), purpose=purpose)

    def get_session_summary(self, session_id: str) -> Row:
        """Sums of what was recorded. The fleet report also prices calls that have no cost."""
        return call_totals(self._calls(session_id, with_prompts=False))

    def get_growth_data(self, session_id: str) -> list[Row]:
        return [_pick(call, _GROWTH) for call in self._calls(session_id, with_prompts=False)]

    def get_tool_impact(self, session_id: str) -> list[Row]:
        """Each tool's calls and mean output size, the largest first."""
        sizes: dict[str, list[int]] = defaultdict(list)
        for call in self.get_tool_calls_full(session_id):
            sizes[call["tool_name"]].append(call["output_tokens_est"] or 0)
        impact: list[Row] = [
            {"tool_name": name, "call_count": len(each), "avg_tokens": sum(each) // len(each)}
            for name, each in sizes.items()
        ]
        return sorted(impact, key=lambda tool: -tool["avg_tokens"])

    def get_lm_call_content(self, session_id: str) -> list[Row]:
        calls = self.get_lm_calls_full(session_id)
        return [_pick(call, _CONTENT) for call in calls if call["messages_json"] is not None]

    def get_tool_call_content(self, session_id: str) -> list[Row]:
        return [
            {"tool_call_id": call["id"], **_pick(call, "input_json output_text output_char_count")}
            for call in self.get_tool_calls_full(session_id)
            if call["input_json"] is not None
        ]

    def get_lm_calls_full(self, session_id: str) -> list[Row]:
        return self._calls(session_id, with_prompts=True)

    def get_tool_calls_full(self, session_id: str) -> list[Row]:
        return [without(call, "session_id") for call in self._rows("tool_calls", session_id)]

    def truncate_all(self) -> None:
        """Delete every session, leaving none of its text in the file."""
        if self._read_only:
            raise UsageError(f"The store {self.path} was opened read-only.")
        flush_writers(self.path)
        try:
            with closing(self._connect()) as db:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE")
                with db:
                    for table in layout.TABLES:
                        db.execute(f"DELETE FROM {table}")
                # Giving the space back can wait, if a reader is in the way.
                with suppress(sqlite3.OperationalError):
                    db.execute("VACUUM")
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise UsageError(f"The store {self.path} can't be emptied: {error}.") from error

    def _calls(self, session_id: str, with_prompts: bool) -> list[Row]:
        return plain_calls(self._rows("lm_calls", session_id), with_prompts)

    def _rows(self, table: str, session_id: str) -> list[Row]:
        return self._read(lambda db: call_rows(db, table, session_id))

    def _read(self, query: Query[Result]) -> Result:
        flush_writers(self.path)
        return read_database(self.path, query)

    def _connect(self) -> sqlite3.Connection:
        return layout.open_for_writing(self.path, LOCK_WAIT_SECONDS)


def _pick(row: Row, names: str) -> Row:
    return {name: row.get(name) for name in names.split()}
