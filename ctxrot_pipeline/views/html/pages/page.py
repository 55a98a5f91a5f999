"""A session's page: its view, and what only the page shows."""

from dataclasses import dataclass, field
from typing import Any

from ctxrot_pipeline.views.session.diagnosis import DiagnosisView
from ctxrot_pipeline.views.session.view import SESSION_COLUMNS, SessionView

# All that a page shows of its session's row. The others may change without it being made again.
PAGE_COLUMNS = (*SESSION_COLUMNS, "has_content", "source_file", "source_line", "input", "format")
MOST_FINDINGS = 40


@dataclass
class Page(SessionView):
    source: str
    command: str
    diagnosis: DiagnosisView | None
    steps: Any
    calls: Any
    # For each finding, the steps whose text shows it.
    evidence: list[list[int]] = field(default_factory=list)
    text: dict[int, Any] = field(default_factory=dict)
    no_text: str | None = None
