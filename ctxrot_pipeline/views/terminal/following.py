"""Watching an input for new calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.fleet.session_search import find_session
from ctxrot_pipeline.views.session.steps import noted_steps, tool_labels

# How many steps a session has, and how it ended.
Progress = tuple[int, str | None]


@dataclass(frozen=True)
class Update:
    """A session's row, and what is new in it."""

    session: dict[str, Any]
    steps: list[dict[str, Any]]
    # Steps that were already shown, each with the tools that have returned since.
    late_tools: list[tuple[int, str]]
    is_first: bool
    has_ended: bool


class Follower:
    """Starts with the latest session so far, or with the one asked for and then only that."""

    def __init__(self, fleet: Fleet | None, wanted: str | None) -> None:
        self._seen = _progress(fleet) if fleet else {}
        first = find_session(fleet, wanted) if fleet else None
        self._only = None if wanted is None else first
        if first:
            del self._seen[first]
        # For each session that was shown, how many tool calls each of its steps had.
        self._shown: dict[str, Counter[int | None]] = {}
        self.is_done = False

    def updates(self, fleet: Fleet) -> Iterator[Update]:
        changed = [
            key
            for key, progress in _progress(fleet).items()
            if self._only in (None, key) and self._seen.get(key) != progress
        ]
        tables = fleet.tables(changed, only=("steps", "tool_calls"))
        steps = noted_steps(tables, fleet.config.thresholds)
        for session in tables.sessions.iter_rows(named=True):
            yield self._update(session, steps, tables.tool_calls)

    def _update(
        self, session: dict[str, Any], steps: pl.DataFrame, tool_calls: pl.DataFrame
    ) -> Update:
        key, state = session["session_key"], session["terminal_state"]
        calls, state_before = self._seen.get(key, (0, None))
        new = steps.filter(pl.col("step") > calls, session_key=key).to_dicts()
        used = tool_calls.filter(session_key=key).drop_nulls("step")
        # A tool is recorded when it returns, which can be after its step was shown.
        of_old_steps = used.filter(pl.col("step") <= calls)
        known = self._shown.get(key, Counter(of_old_steps["step"]))
        is_late = [call > known[step] for step, call in of_old_steps.select("step", "call").rows()]
        late = tool_labels(of_old_steps.filter(pl.Series(is_late, dtype=pl.Boolean)))
        tools = late.select("step", "tools").sort("step").rows()
        update = Update(
            session, new, tools, key not in self._shown, state is not None and not state_before
        )
        self._seen[key] = (session["steps"], state)
        self._shown[key] = Counter(used["step"])
        self.is_done = key == self._only and state is not None
        return update


def _progress(fleet: Fleet) -> dict[str, Progress]:
    rows = fleet.sessions.select("session_key", "steps", "terminal_state").iter_rows()
    return {key: (steps, state) for key, steps, state in rows}
