"""What was wasted, by kind of finding."""

from ctxrot_pipeline.stages.analyse.findings.kinds import kinds
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table, list_anchor
from ctxrot_pipeline.views.numbers import addends, dollars, whole


def waste_by_kind(run: Run) -> Section | None:
    if not run.summary.findings:
        return None
    columns = [
        Column("Finding", "word"),
        *map(Column, ("Cost", "Sessions", "Count", "Tokens")),
        Column("How sure", "word", meaning="plain waste, or the most that could be avoided"),
        Column("Meaning", "prose"),
    ]
    found, totals, about = run.summary.findings, run.summary.totals, kinds(run.config)
    costs = addends([waste.wasted_usd for waste in found.values()], totals.wasted_usd)
    rows = [
        [
            about[name].title,
            cost,
            *map(whole, (waste.sessions, waste.findings, waste.wasted_tokens)),
            "certain" if about[name].certain else "at most",
            about[name].meaning,
        ]
        for (name, waste), cost in zip(found.items(), costs, strict=True)
    ]
    count = sum(waste.findings for waste in found.values())
    total = [
        "Total",
        dollars(totals.wasted_usd),
        "",
        whole(count),
        whole(totals.wasted_tokens),
        "",
        "",
    ]
    bars: list[float | None] = [
        (waste.wasted_usd or 0) / totals.wasted_usd
        if totals.wasted_usd
        else (waste.wasted_tokens or 0) / (totals.wasted_tokens or 1)
        for waste in found.values()
    ]
    introduction = (
        "A wasted token counts for every call that carried it, at what that call paid for it, "
        "and under one finding only."
    )
    links: list[str | None] = [list_anchor(finding=name) for name in found]
    return Section("By finding", introduction, Table(columns, rows, None, bars, links, total))
