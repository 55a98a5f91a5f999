"""The advice of the summary, in words."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.summary import Advice, Example, Saving, Summary
from ctxrot_pipeline.stages.replay.calls import NO_WINDOW
from ctxrot_pipeline.views.fleet import charts
from ctxrot_pipeline.views.fleet.model import Chart, Run, ShownAdvice
from ctxrot_pipeline.views.fleet.sections.policies import CAUTION
from ctxrot_pipeline.views.numbers import dollars, percent


def advice_items(run: Run, cited: Mapping[Example, str | None]) -> list[ShownAdvice]:
    has_several_agents = run.tables.sessions["agent"].n_unique() > 1
    items = []
    for number, item in enumerate(run.summary.advice, start=1):
        if has_several_agents and item.agent:
            item = replace(item, title=f"{item.title} ({item.agent})")
        setting = shlex.quote(f"{item.setting}={item.value}")
        items.append(
            ShownAdvice(
                **vars(item),
                saves=f"up to {_amount(item)}" if item.at_most else _amount(item),
                extent=_extent(item),
                excerpt=cited.get(item.example) if item.example else None,
                flag=f"--what-if {setting}"
                if item.basis == "what_if" and not item.predictors
                else None,
                chart=_curve(item, number),
            )
        )
    return items


def outlook(summary: Summary, least_share: float, has_drifted: bool = False) -> str:
    """What the items of advice save together, or why there are none."""
    if not summary.advice:
        return _why_no_advice(summary, least_share, has_drifted)
    sentences = []
    if together := summary.advice_together:
        count = sum(not item.at_most for item in summary.advice)
        if count == 1:
            subject = "The replayed one saves"
        elif count == len(summary.advice):
            subject = "Replayed together, these save"
        else:
            subject = f"Replayed together, {count} of these save"
        sentences += [
            f"{subject} {_amount(together)}, or {percent(together.share)}{_monthly(together)}.",
            CAUTION,
        ]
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
    return dollars(saving.saved_usd) or counted(saving.saved_tokens, "token")


def _monthly(saving: Saving) -> str:
    return f": {dollars(saving.monthly_usd)} a month at this pace" if saving.monthly_usd else ""


def _extent(saving: Saving) -> str:
    low, high = (f"{share or 0:z.0%}" for share in (saving.low_share, saving.high_share))
    spread = low if low == high else f"from {low} to {high}"
    whole = "tokens" if saving.saved_usd is None else "spend"
    return (
        f"The saving is {percent(saving.share)} of the {whole}{_monthly(saving)}. "
        f"Most of the sessions that it changes save {spread}."
    )


def _curve(item: Advice, number: int) -> Chart | None:
    if not item.curve:
        return None
    points = {each.value: (float(each.value), 1 - each.saved_share) for each in item.curve}
    advised = [point for value, point in points.items() if value == item.value]
    description = (
        "The spend at each value, as a share of what was recorded. The advised one is marked."
    )
    return Chart(
        f"advice-{number}.svg", description, charts.cost_curve(list(points.values()), advised)
    )
