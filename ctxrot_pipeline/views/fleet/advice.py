"""The advice of the summary, in words."""

import shlex
from collections.abc import Mapping

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.summary import Example, Recommendation, Saving, Summary
from ctxrot_pipeline.views.fleet import charts
from ctxrot_pipeline.views.fleet.model import Advice, Chart, Run
from ctxrot_pipeline.views.fleet.sections.policies import CAUTION
from ctxrot_pipeline.views.numbers import dollars, percent


def advice_items(run: Run, cited: Mapping[Example, str | None]) -> list[Advice]:
    has_several = run.tables.sessions["agent"].n_unique() > 1
    return [
        Advice(
            item.title + (f" ({item.agent})" if has_several and item.agent else ""),
            f"{'up to ' * item.at_most}{_amount(item)}",
            f"{item.reason} {_extent(item)}",
            item.where,
            item.example,
            item.snippet,
            item.risk,
            cited.get(item.example) if item.example else None,
            f"--what-if {shlex.quote(f'{item.setting}={item.value}')}"
            if item.basis == "what_if"
            else None,
            _curve(item, number),
        )
        for number, item in enumerate(run.summary.advice, start=1)
    ]


def outlook(summary: Summary, least_share: float) -> str:
    """What the list comes to."""
    if not summary.advice:
        untried = "" if summary.replay else " No setting was replayed."
        return f"All is well: no change that we know would save {least_share:.0%}.{untried}"
    sentences = []
    if together := summary.advice_together:
        count = sum(not item.at_most for item in summary.advice)
        subject = (
            f"Replayed together, {count} of these save" if count > 1 else "The replayed one saves"
        )
        subject = subject.replace(f" {count} of", "") if count == len(summary.advice) else subject
        sentences += [
            f"{subject} {_amount(together)}, or {percent(together.share)}{_monthly(together)}.",
            CAUTION,
        ]
    if any(item.at_most for item in summary.advice):
        sentences.append('A figure with "up to" is a bound, and may overlap the others.')
    return " ".join(sentences)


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


def _curve(item: Recommendation, number: int) -> Chart | None:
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
