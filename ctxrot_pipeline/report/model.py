"""What a report says, with every number already in words, so that its renderings agree."""

from dataclasses import dataclass, field
from typing import Literal

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.summary import Summary
from ctxrot_pipeline.tables import FleetTables


@dataclass(frozen=True)
class Run:
    """All that a section may be built from."""

    summary: Summary
    tables: FleetTables
    config: RunConfig


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Column:
    title: str
    # A "name" or a "message" may come from a trace, and is never trusted as markup.
    kind: Literal["number", "word", "name", "message"] = "number"
    meaning: str | None = None


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    # None is "not available".
    rows: list[list[str | None]]
    footnote: str | None = None


@dataclass(frozen=True)
class Chart:
    file_name: str
    description: str
    svg: str
    # The session that it shows, if it shows one.
    name: str | None = None
    source: str | None = None
    anchor: str | None = None


@dataclass(frozen=True)
class Note:
    """A paragraph about one thing. All of it may hold text from a trace or a config file."""

    subject: str
    text: str
    code: str | None = None
    # Where there is one, the code is folded away under it.
    code_title: str | None = None


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    table: Table | None = None
    charts: list[Chart] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    summary: Summary
    scope: str
    verdict: str
    rot_verdict: str
    figures: list[Figure]
    # What the figures leave out or only estimate.
    caveats: list[str]
    sections: list[Section]
    alerts: list[str] = field(default_factory=list)
    deep_lines: list[str] = field(default_factory=list)


def session_anchor(session_key: str) -> str:
    return f"session-{session_key}"
