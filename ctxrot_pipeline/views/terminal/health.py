"""One session's findings and health, in the terminal."""

from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from rich.padding import Padding

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.views.fleet.sections.findings import evidence
from ctxrot_pipeline.views.fleet.sections.worst import score_and_severity, score_parts
from ctxrot_pipeline.views.numbers import dollars, percent, step_range, whole
from ctxrot_pipeline.views.terminal.printing import literal

_LISTED = 20


def health_figures(session: dict[str, Any]) -> dict[str, str | None]:
    signal, entropy, parts = session["signal_percent"], session["entropy"], score_parts(session)
    flag = f"; flagged for {session['flag_reasons']}" if session["flagged"] else ""
    figures = {
        "Rot score": parts
        and f"{score_and_severity(session)}{f': {parts}' * (parts != '-')}{flag}",
        "Waste": _amount(session["wasted_tokens"], session["wasted_usd"]),
        "Signal": None if signal is None else f"{signal:.1f}% (grade {session['grade']})",
        "Entropy": None if entropy is None else f"{entropy:.0f} ({session['entropy_level']})",
        "Scope drift": percent(session["drift_ratio"]),
        "Turns remaining": whole(session["turns_remaining"]),
        "Cleanup": session["cadence"],
        "Cleaning saves": _amount(session["cleaning_saves_tokens"], session["cleaning_saves_usd"]),
    }
    if session["not_checked"]:
        figures["Not checked"] = session["not_checked"]
    if session["cost_alert"]:
        figures["Cost alert"] = "reached"
    return figures


def findings_list(findings: pl.DataFrame) -> RenderableType:
    """The dearest first, each remedy once."""
    ranked = findings.sort("wasted_usd", "wasted_tokens", descending=True, maintain_order=True)
    lines: list[RenderableType] = []
    given: set[str] = set()
    for each in ranked.head(_LISTED).to_dicts():
        steps = step_range(each["first_step"], each["last_step"])
        waste = _amount(each["wasted_tokens"], each["wasted_usd"]) or "waste unknown"
        where = f"{each['source_file']}{f':{line}' if (line := each['source_line']) else ''}"
        details = [literal(evidence(each)), literal((f"{where} {each['source_pointer']}", "dim"))]
        if each["remedy"] not in given:
            given.add(each["remedy"])
            details.append(literal((each["remedy"], "cyan")))
        lines += [
            literal((each["kind"], "bold"), f" at {steps}: {waste}"),
            Padding.indent(Group(*details), 2),
        ]
    if findings.height > _LISTED:
        lines.append(literal((f"And {counted(findings.height - _LISTED, 'smaller one')}.", "dim")))
    return Group(*lines)


def _amount(tokens: int | None, usd: float | None) -> str | None:
    if tokens is None:
        return None
    return counted(tokens, "token") + (f", {dollars(usd)}" if usd else "")
