"""The advice of the summary, in words."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.summary import Advice, Example, Saving, Summary, Unused
from ctxrot_pipeline.stages.replay.calls import NO_WINDOW
from ctxrot_pipeline.views.fleet import charts
from ctxrot_pipeline.views.fleet.commands import replay_command
from ctxrot_pipeline.views.fleet.model import Chart, Link, Run, ShownAdvice, session_anchor
from ctxrot_pipeline.views.fleet.sections.policies import CAUTION
from ctxrot_pipeline.views.numbers import bounded, dollars, percent, rounded

_CLEARLY_LONGER, _FEWEST_FOR_A_PATTERN = 1.25, 3


def advice_items(run: Run, cited: Mapping[Example, str | None]) -> list[ShownAdvice]:
    has_several_agents = run.tables.sessions["agent"].n_unique() > 1
    items = []
    for number, item in enumerate(run.summary.advice, start=1):
        if has_several_agents and item.agent:
            item = replace(item, title=f"{item.title} ({item.agent})")
        items.append(
            ShownAdvice(
                **vars(item),
                saves=f"saves {bounded(_amount(item), item.at_most)}",
                extent=f"The saving is {bounded(_share(item), item.at_most)}.",
                reach=_reach(item),
                most_changed=_most_changed(item, run.sessions),
                to_remove=list(map(_unused_line, item.unused)),
                excerpt=cited.get(item.example) if item.example else None,
                command=replay_command(run, item),
                chart=_curve(item, number),
            )
        )
    return items


def outlook(run: Run, items: list[ShownAdvice]) -> str:
    """What the items of advice save together, or why there are none."""
    summary = run.summary
    if not items:
        return _why_no_advice(summary, run.config.thresholds.policy_saving_share, run.has_drifted)
    if not (together := summary.advice_together):
        return ""
    *others, last = (f'"{item.title}"' for item in items if not item.at_most)
    subject = (
        f"Replayed together, {', '.join(others)} and {last} save" if others else f"{last} saves"
    )
    return f"{subject} {_amount(together)}, or {_share(together)}."


def cautions(summary: Summary) -> str:
    sentences = [CAUTION] if summary.advice_together else []
    if any(item.at_most for item in summary.advice):
        sentences.append('A figure with "up to" is a bound, and may overlap the others.')
    return " ".join(sentences)


def _why_no_advice(summary: Summary, least_share: float, has_drifted: bool) -> str:
    """Says that all is well only if the whole input was read, scored and replayed, and is sound."""
    totals = summary.totals
    if not totals.sessions:
        return "There is no session to give advice on."
    if summary.replay is None:
        return f"No finding is worth {least_share:.0%} of the spend. No setting was replayed."
    left_out = {why: n for why, n in summary.replay.not_replayable.items() if why != NO_WINDOW}
    if left_out:
        reasons = "; ".join(f"{counted(n, 'session')}, as {why}" for why, n in left_out.items())
        return (
            f"No change that we know would save {least_share:.0%} on what could be replayed. "
            f"No policy was tried on all or part of {reasons}."
        )
    is_complete = totals.scored_sessions and not (
        summary.records.rejected or summary.left_out.unreadable_files or has_drifted
    )
    has_lessons = any(not lesson.stopped for lesson in summary.lessons)
    if is_complete and not (totals.flagged or has_lessons) and summary.rot_curve.verdict != "rot":
        return f"All is well: no change that we know would save {least_share:.0%}."
    return f"No change that we know would save {least_share:.0%} on the sessions that were read."


def _amount(saving: Saving) -> str:
    return _in_unit(saving, saving.saved_tokens if saving.saved_usd is None else saving.saved_usd)


def _in_unit(saving: Saving, amount: float) -> str:
    return f"{rounded(amount)} tokens" if saving.saved_usd is None else dollars(amount) or ""


def _share(saving: Saving) -> str:
    whole = "tokens" if saving.saved_usd is None else "spend"
    monthly = f": {dollars(saving.monthly_usd)} a month at this pace" if saving.monthly_usd else ""
    return f"{percent(saving.share)} of the {whole}{monthly}"


def _reach(item: Advice) -> str:
    gains, losses = item.gains, item.losses
    if gains is None:
        return ""
    sessions = counted(gains.sessions, "session")
    if item.basis == "findings":
        sentences = []
    elif losses:
        sentences = [
            f"It makes {sessions} cheaper by {_in_unit(item, gains.amount)}, and "
            f"{losses.sessions:,} dearer by {_in_unit(item, losses.amount)}."
        ]
    else:
        sentences = [f"It makes {sessions} cheaper, and none dearer."]
    if 2 * gains.leading_sessions <= gains.sessions:
        sentences.append(
            f"Of the gain, {_in_unit(item, gains.leading_amount)} comes from "
            f"{counted(gains.leading_sessions, 'session')}."
        )
    has_pattern = losses and min(gains.sessions, losses.sessions) >= _FEWEST_FOR_A_PATTERN
    if losses and has_pattern and gains.median_steps >= _CLEARLY_LONGER * losses.median_steps:
        sentences.append(
            f"The longer ones gain: they made a median of {gains.median_steps:,.0f} calls, against "
            f"{losses.median_steps:,.0f} in those that lose."
        )
    if item.repository:
        sentences.append(f"Nearly all of the gain is in {item.repository}, so begin there.")
    return " ".join(sentences)


def _most_changed(item: Advice, sessions: pl.DataFrame) -> list[Link]:
    """Links to the sessions that gain most, and to the one that loses most."""
    said = {
        key: f"saves {bounded(_in_unit(item, amount), item.at_most)}"
        for key, amount in (item.gains.largest if item.gains else {}).items()
    }
    if item.losses:
        key, amount = next(iter(item.losses.largest.items()))
        said[key] = f"loses {_in_unit(item, amount)}"
    own = sessions.filter(pl.col("session_key").is_in(list(said)))
    names = dict(own.select("session_key", pl.coalesce("title", "session_id")).rows())
    return [Link(names[key], session_anchor(key), detail) for key, detail in said.items()]


def _unused_line(unused: Unused) -> str:
    noun = unused.type if unused.type.startswith("MCP") else unused.type.lower()
    amount = dollars(unused.usd) or f"{rounded(unused.tokens)} tokens"
    among = ", above all" if unused.count > len(unused.names) else ":"
    return f"{counted(unused.count, noun)} ({amount}){among} {', '.join(unused.names)}"


def _curve(item: Advice, number: int) -> Chart | None:
    if not item.curve:
        return None
    points = {each.value: (float(each.value), 1 - each.saved_share) for each in item.curve}
    advised = [point for value, point in points.items() if value == item.value]
    description = (
        "The spend at each value, as a share of what was recorded. The advised one is marked."
    )
    svg = charts.cost_curve(list(points.values()), advised, item.setting)
    return Chart(f"advice-{number}.svg", description, svg)
