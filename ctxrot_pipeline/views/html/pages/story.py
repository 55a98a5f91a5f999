"""What a session's page says of it: its head, its figures and its findings."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.stages.analyse.findings.kinds import kinds
from ctxrot_pipeline.stages.analyse.metrics.score_parts import SCORE_PARTS
from ctxrot_pipeline.stages.fleet.summary import Summary
from ctxrot_pipeline.views.fleet.model import Figure, Note
from ctxrot_pipeline.views.fleet.ranking import ranked_findings
from ctxrot_pipeline.views.fleet.sections.diagnoses import doubts, opinion
from ctxrot_pipeline.views.fleet.sections.findings import evidence, source
from ctxrot_pipeline.views.fleet.sections.worst import score_parts
from ctxrot_pipeline.views.numbers import cost_of, dollars, percent, place, steps_named, whole

Row = dict[str, Any]

# All that a page shows of its session's row. The others may change without it being made again.
SESSION_COLUMNS = (
    *("session_key", "session_id", "title", "project", "repository", "branch", "agent", "model"),
    *("started_at", "success", "score", "has_content", "source_file", "source_line", "input"),
    "format",
    *("steps", "compactions", "user_turns", "peak_context_tokens", "peak_window_fill"),
    *("cost_usd", "cost_estimated", "unpriced_calls", "floor_calls", "estimated_calls"),
    *("cache_hit_rate", "wasted_usd", "wasted_tokens", "findings", "rot_score", "severity"),
    *(part.column for part in SCORE_PARTS),
)
_FINDINGS = 40
_LONGEST_NAME = 200
_UNKNOWN = "n/a"
_OUTCOMES = {True: "Succeeded", False: "Failed", None: "Outcome unknown"}


@dataclass(frozen=True)
class FindingView:
    title: str
    first: int
    last: int
    steps: str
    cost: str
    evidence: str
    remedy: str
    source: str
    flags: bool
    is_episode: bool


@dataclass
class Page:
    title: str
    outcome: str
    cost: str | None
    about: list[str]
    figures: list[Figure]
    findings: list[FindingView]
    finding_count: int
    diagnosis: Note | None
    id: str
    source: str
    command: str
    steps: Any = None
    calls: Any = None
    # For each finding, the steps whose text shows it.
    evidence: list[list[int]] = field(default_factory=list)
    text: dict[int, Any] = field(default_factory=dict)
    no_text: str | None = None


class Stories:
    def __init__(
        self, tables: AnalysedTables, diagnoses: pl.DataFrame, summary: Summary, config: RunConfig
    ) -> None:
        self._inputs, self._kinds = summary.inputs, kinds(config)
        self._zone = ZoneInfo(summary.timezone)
        diagnosed = diagnoses.drop_nulls("severity")
        self._diagnoses = {row["session_key"]: row for row in diagnosed.to_dicts()}
        self._findings: dict[str, list[Row]] = defaultdict(list)
        ranked = ranked_findings(tables.findings, tables.sessions)
        for row in ranked.group_by("session_key", maintain_order=True).head(_FINDINGS).to_dicts():
            self._findings[row["session_key"]].append(row)

    def findings(self, key: str) -> list[Row]:
        return self._findings[key]

    def of(self, session: Row) -> Page:
        key, started = session["session_key"], session["started_at"]
        name = session["session_id"][:_LONGEST_NAME]
        about = [
            session["repository"] or session["project"],
            *(session[column] for column in ("branch", "agent", "model")),
            started and f"{started.astimezone(self._zone):%Y-%m-%d %H:%M %Z}",
        ]
        score = "" if session["score"] in (None, 0, 1) else f", score {session['score']:g}"
        return Page(
            session["title"] or name,
            _OUTCOMES[session["success"]] + score,
            cost_of(session),
            [each[:_LONGEST_NAME] for each in about if each],
            _figures(session),
            list(map(self._finding, self._findings[key])),
            session["findings"],
            _diagnosis(self._diagnoses[key]) if key in self._diagnoses else None,
            name,
            place(session["source_file"], session["source_line"], self._inputs),
            f"ctxrot-pipeline tui --input {session['input']} --session {key}",
        )

    def _finding(self, row: Row) -> FindingView:
        kind, tokens = self._kinds[row["kind"]], row["wasted_tokens"]
        waste = dollars(row["wasted_usd"] or None) or counted(tokens or 0, "token")
        costs = [
            row["episode_usd"] and f"{dollars(row['episode_usd'])} spent in these steps",
            tokens and (f"{waste} wasted" if kind.certain else f"up to {waste} avoidable in all"),
        ]
        return FindingView(
            kind.title,
            row["first_step"],
            row["last_step"],
            steps_named(row["first_step"], row["last_step"]),
            " · ".join(filter(None, costs)),
            evidence(row),
            row["remedy"],
            source(row, self._inputs),
            row["flags"],
            row["flags"] or kind.is_trouble,
        )


def _figures(session: Row) -> list[Figure]:
    fill, cached = percent(session["peak_window_fill"]), percent(session["cache_hit_rate"])
    waste = dollars(session["wasted_usd"]) or whole(session["wasted_tokens"])
    rot = f"{session['severity']}: {score_parts(session)}" if session["severity"] else "not scored"
    events = [(session["user_turns"], "user turn"), (session["compactions"], "compaction")]
    return [
        Figure("Rot score", whole(session["rot_score"]) or _UNKNOWN, rot.removesuffix(": -")),
        Figure("Steps", f"{session['steps']:,}", ", ".join(counted(*e) for e in events if e[0])),
        Figure(
            "Peak context",
            whole(session["peak_context_tokens"], session["estimated_calls"] > 0) or _UNKNOWN,
            f"{fill} of the window" if fill else "the window is unknown",
        ),
        Figure(
            "Cost", cost_of(session) or _UNKNOWN, f"{cached} read from the cache" if cached else ""
        ),
        Figure(
            "Waste",
            waste or _UNKNOWN,
            "tokens, " * (session["wasted_usd"] is None)
            + f"in {counted(session['findings'], 'finding')}",
        ),
    ]


def _diagnosis(row: Row) -> Note:
    text = " ".join([f"It says: {opinion(row)}. It can be wrong.", *doubts(row)])
    return Note(row["model"], text, row["report"], "The model's report")
