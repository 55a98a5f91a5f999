"""Telling a rollout's own lines from the copy of its parent's history that it may begin with."""

from datetime import datetime, timedelta

from ctxrot_pipeline.traces.parsing.fields import Fields

# Codex writes the copy all at once, and a real call takes longer than this.
_LONGEST_PAUSE_IN_A_COPY = timedelta(seconds=1)


class CopiedHistory:
    """Each version of Codex leaves another sign of the copy. The surest one is used."""

    def __init__(self, header: Fields, is_spawned: bool) -> None:
        self.is_possible = is_spawned or bool(header.raw("forked_from_id"))
        self.holds_this_line = False
        self._own_id, self._created_at = header.name("id") or "", header.time("timestamp")
        self._first_own_ordinal = header.count("subagent_history_start_ordinal")
        self._before: datetime | None = None

    def follow(self, line: Fields, payload: Fields, now: datetime | None) -> None:
        if not self.is_possible:
            return
        before, self._before = self._before, now
        turn_id = payload.name("turn_id") or ""
        if self._first_own_ordinal and (ordinal := line.count("ordinal")) is not None:
            self.holds_this_line = ordinal < self._first_own_ordinal
        elif line.raw("type") == "session_meta":
            self.holds_this_line |= payload.name("id") != self._own_id
        elif _sorts_by_time(turn_id) and _sorts_by_time(self._own_id):
            self.holds_this_line = turn_id < self._own_id
        elif now and self._created_at and self._created_at - now > _LONGEST_PAUSE_IN_A_COPY:
            self.holds_this_line = True
        elif before and now and now - before > _LONGEST_PAUSE_IN_A_COPY:
            self.holds_this_line = False


def _sorts_by_time(uuid: str) -> bool:
    """UUIDs of version 7 do."""
    return uuid[14:15] == "7"
