"""Watching an input for new calls, measured as a run would measure them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import Tables
from ctxrot_pipeline.stages.fleet.in_memory import measure_sessions
from ctxrot_pipeline.stages.read.lookup import Entry, SessionIndex

_SESSIONS_AT_ONCE = 50


@dataclass(frozen=True)
class Update:
    """A session's row, and the rows of its steps and tool calls that are new."""

    session: dict[str, Any]
    steps: list[dict[str, Any]]
    tool_calls: list[dict[str, Any]]
    is_first: bool
    has_ended: bool


class Follower:
    """Starts with the latest session so far, or with the one asked for and then only that."""

    def __init__(self, config: RunConfig, wanted: str | None) -> None:
        self._index = index = SessionIndex(config)
        if index.problems:
            index.require_sessions()
        self._config = config
        self._only = None if wanted is None else index.find(wanted).key
        self._seen = {entry.key: _progress(entry) for entry in index.entries}
        # For each session that was shown, how many tool calls each of its steps had.
        self._shown: dict[str, Counter[int | None]] = {}
        if index.entries:
            del self._seen[index.find(wanted).key]
        # What the index said, which counts a call in two of a session's files twice.
        self._progress = dict(self._seen)
        self.is_done = False

    def poll(self) -> Iterator[Update]:
        self._index.refresh()
        changed = [
            entry
            for entry in self._index.entries
            if self._only in (None, entry.key) and self._progress.get(entry.key) != _progress(entry)
        ]
        for start in range(0, len(changed), _SESSIONS_AT_ONCE):
            group = changed[start : start + _SESSIONS_AT_ONCE]
            tables = measure_sessions(self._index.sessions(group), self._config)
            self._progress.update((entry.key, _progress(entry)) for entry in group)
            for session in tables.sessions.iter_rows(named=True):
                yield self._update(session, tables)

    def _update(self, session: dict[str, Any], tables: Tables) -> Update:
        key, state = session["session_key"], session["terminal_state"]
        calls, state_before = self._seen.get(key, (0, None))
        new = tables.steps.filter(pl.col("step") > calls, session_key=key).to_dicts()
        used = tables.tool_calls.filter(session_key=key).drop_nulls("step")
        # A tool is recorded when it returns, which can be after its step was shown.
        known = self._shown.get(key, Counter(used.filter(pl.col("step") <= calls)["step"]))
        tools = [each for each in used.to_dicts() if each["call"] > known[each["step"]]]
        update = Update(
            session, new, tools, key not in self._shown, state is not None and not state_before
        )
        self._seen[key] = (session["steps"], state)
        self._shown[key] = Counter(used["step"])
        self.is_done = key == self._only and state is not None
        return update


def _progress(entry: Entry) -> tuple[int, str | None]:
    return entry.calls, entry.terminal_state
