"""Finding the stumbles that recur, and the sessions that could have had each."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, collected
from ctxrot_pipeline.runtime.cache.segments import UNIT
from ctxrot_pipeline.stages.advice.lessons.wordings import leading_wordings
from ctxrot_pipeline.stages.fleet.fleet import Fleet
from ctxrot_pipeline.stages.read.stumbles.model import Cause

_FEWEST_SESSIONS = 3
# Only so many of a scope's dearest groups are looked at, of which few become its lessons.
_MOST_CANDIDATES = 30
_GROUP = ("scope", "cause", "key")


@dataclass(frozen=True)
class Recurring:
    """A `scope` is a repository or else an agent. A `family` is a session with its copies."""

    fleet: Fleet

    @cached_property
    def sessions(self) -> pl.DataFrame:
        shown = self.fleet.sessions.filter("in_rot_figures", "has_content")
        # An id must not change when names are hidden.
        named = self.fleet.stand_ins.restored(shown.select("repository", "agent"))
        scope = named.select(pl.coalesce("repository", "agent " + pl.col("agent"), pl.lit("")))
        families = self.fleet.ledger.scan("sessions").select("session_key", family=UNIT)
        return (
            shown.select("session_key", "session_id", "repository", "agent", "started_at")
            .with_columns(shown["user_turns"], scope=scope.to_series())
            .join(collected(families), on="session_key", maintain_order="left")
        )

    @cached_property
    def groups(self) -> list[pl.DataFrame]:
        """The stumbles of each cause that recurs, the dearest cause first, and in time's order."""
        stumbles = collected(self._stumbles.filter(pl.col("cause") != Cause.IN_THE_FILE.value))
        stumbles = _with_one_key(stumbles.sort("time", *STEP_KEY, "cause", "key"))
        chosen = (
            stumbles.group_by(_GROUP)
            .agg(pl.col("family").n_unique(), pl.col("usd", "tokens").sum())
            .filter(pl.col("family") >= _FEWEST_SESSIONS)
            .sort(pl.col("usd").round(9), "tokens", *_GROUP, descending=True)
            .filter(pl.int_range(pl.len()).over("scope") < _MOST_CANDIDATES)
        )
        rows = chosen.select(_GROUP).join(stumbles, on=_GROUP, maintain_order="left_right")
        return rows.partition_by(_GROUP, maintain_order=True)

    def exposed(self, group: pl.DataFrame) -> pl.Series:
        """When each other family began that used the program, or the one that worked for it."""
        scope = group["scope"][0]
        sessions = self._by_scope[(scope,)].filter(
            pl.col("agent").is_in(group["agent"].implode(), nulls_equal=True),
            ~pl.col("family").is_in(group["family"].implode()),
        )
        if group["cause"][0] == Cause.INSTRUCTION:
            sessions = sessions.filter(pl.col("user_turns") > 0)
        else:
            programs = pl.concat([group["program"], group["worked_program"]]).drop_nulls()
            used = self._uses[(scope,)].filter(pl.col("program").is_in(programs.implode()))
            sessions = sessions.join(used, on="session_key", how="semi")
        return sessions.group_by("family").agg(pl.col("started_at").min())["started_at"]

    def has_run(self, program: str, group: pl.DataFrame) -> bool:
        """Whether the program ran without failing in one of the group's sessions."""
        uses = self._uses[(group["scope"][0],)].filter("has_passed", program=program)
        return bool(uses["session_key"].is_in(group["session_key"].implode()).any())

    def having(self, scope: str, stances: list[str], start: str | None) -> list[str]:
        """The sessions whose instruction file takes one of the stances, or one with this start."""
        if (rows := self._in_the_files.get((scope,))) is None:
            return []
        key = pl.col("key")
        is_taken = key.is_in(stances) | (key.str.starts_with(start) if start else False)
        return rows.filter(is_taken)["session_key"].to_list()

    @cached_property
    def _stumbles(self) -> pl.LazyFrame:
        return (
            self.fleet.ledger.scan("stumbles")
            .drop(UNIT)
            .join(self.sessions.lazy(), on="session_key")
            .with_columns(time=pl.coalesce("timestamp", "started_at"))
        )

    @cached_property
    def _by_scope(self) -> dict[tuple[object, ...], pl.DataFrame]:
        return self.sessions.partition_by("scope", as_dict=True)

    @cached_property
    def _in_the_files(self) -> dict[tuple[object, ...], pl.DataFrame]:
        rows = self._stumbles.filter(cause=Cause.IN_THE_FILE.value)
        return collected(rows.select("scope", "session_key", "key")).partition_by(
            "scope", as_dict=True
        )

    @cached_property
    def _uses(self) -> dict[tuple[object, ...], pl.DataFrame]:
        """By scope, each session's programs and tools, and whether each has ever passed."""
        used = pl.concat(
            collected(
                segment.scan("tool_calls")
                .select(*STEP_KEY, "failed", program=pl.coalesce("program", "tool_name"))
                .join(segment.scan("steps").filter(~pl.col("copied")), on=STEP_KEY, how="semi")
                .group_by("session_key", "program")
                .agg(has_passed=(~pl.col("failed")).any())
            )
            for segment in self.fleet.ledger.segments
        )
        scopes = self.sessions.select("session_key", "scope")
        return used.join(scopes, on="session_key").partition_by("scope", as_dict=True)


def _with_one_key(stumbles: pl.DataFrame) -> pl.DataFrame:
    """Near wordings share a key, and each agent has its own allow-list."""
    cause, key = pl.col("cause"), pl.col("key")
    leaders = leading_wordings(stumbles.filter(cause == Cause.INSTRUCTION.value)["key"])
    return stumbles.with_columns(
        key=pl.when(cause == Cause.INSTRUCTION.value)
        .then(key.replace(leaders) if leaders else key)
        .when(cause.is_in([Cause.APPROVAL.value, Cause.SANDBOX.value]))
        .then(pl.concat_str("agent", key, separator=" ", ignore_nulls=True))
        .otherwise(key)
    )
