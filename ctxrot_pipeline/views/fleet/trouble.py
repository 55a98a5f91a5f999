"""What went wrong, for the first screen."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.analyse.findings.kinds import kinds
from ctxrot_pipeline.views.fleet.model import Link, Run, Trouble, list_anchor, session_anchor
from ctxrot_pipeline.views.numbers import cost_of, dollars, steps_named
from ctxrot_pipeline.views.session.findings import ranked_findings

_SESSIONS, _KINDS = 3, 4


def what_went_wrong(run: Run) -> Trouble:
    worst = run.sessions.filter("flagged").head(_SESSIONS)
    sentence = "No session is flagged." if run.summary.totals.scored_sessions else "Can't tell."
    return Trouble(sentence * worst.is_empty(), list(_sessions(run, worst)), list(_counts(run)))


def _sessions(run: Run, worst: pl.DataFrame) -> Iterator[Link]:
    findings, about = ranked_findings(run.tables.findings, worst), kinds(run.config)
    for session in worst.to_dicts():
        key = session["session_key"]
        worst_finding = findings.filter(session_key=key).head(1).to_dicts()
        detail = "".join(
            _episode(each, about[each["kind"]].title, cost_of(session)) for each in worst_finding
        )
        yield Link(session["title"] or session["session_id"], session_anchor(key), detail)


def _episode(finding: dict[str, Any], title: str, session_cost: str | None) -> str:
    named = f"{title}, {steps_named(finding['first_step'], finding['last_step'])}"
    if finding["episode_usd"]:
        return f"{named}: {dollars(finding['episode_usd'])} of the session's {session_cost}"
    if finding["wasted_usd"]:
        waste = ("" if finding["certain"] else "up to ") + f"{dollars(finding['wasted_usd'])}"
        return f"{named}: {waste} wasted, of the session's {session_cost}"
    return named


def _counts(run: Run) -> Iterator[Link]:
    if flagged := run.summary.totals.flagged:
        yield Link(f"{flagged:,} flagged", list_anchor(flagged="yes"))
    if failed := run.sessions.filter("in_rot_figures", success=False).height:
        yield Link(f"{failed:,} failed", list_anchor(outcome="failure"))
    reasons = set(" ".join(run.sessions["flag_reasons"].unique()).split())
    about, found = kinds(run.config), run.summary.findings
    names = [name for name in found if name in reasons or about[name].is_trouble]
    for name in sorted(names, key=lambda name: -found[name].sessions)[:_KINDS]:
        text = f"{about[name].title}: {counted(found[name].sessions, 'session')}"
        yield Link(text, list_anchor(finding=name))
