"""The fleet's signal and noise, its budget, and what its projects learn again."""

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.views.fleet.model import Column, Run, Section, Table
from ctxrot_pipeline.views.numbers import dollars, percent, whole

_PROJECTS_LISTED = 10
# Each has plain words, and in its meaning the name that ContextSpectre gives it.
_MEASURES = {
    "signal_percent": ("Useful context", "The share that no finding calls waste (signal)."),
    "grade": ("Sessions by that share", "A is over 90%, B 75%, C 60% and D 40% (grades)."),
    "severity": ("Sessions by trouble", "Bands of the rot score (severity)."),
    "entropy": (
        "Clutter, 0 to 100",
        "Waste, fullness, straying and compactions, as a median (entropy).",
    ),
    "cadence": ("Due for a cleanup", "Whether clearing the last context would pay (cadence)."),
    "compactions": ("Compactions", "Times that a context was replaced by a summary."),
    "turns_remaining": ("Calls until the next one", "The median, where the window is known."),
    "cleaning_saves_tokens": ("A cleanup would save", "Wasted tokens that those calls would read."),
    "drift_ratio": ("Work outside the project", "Of the steps that touched files (scope drift)."),
    "sidechain_tokens": ("Sub-agents' tokens", "The main model never read them (sidechains)."),
    "progress_tokens": ("Progress lines", "Tokens of the transcript that no model read."),
    "snapshot_tokens": ("File snapshots", "Tokens of the transcript that no model read."),
}
_ACTIONS = {
    "cleaning": "Clear the noise from the contexts now",
    "splitting": "Split the tangents off",
    "restarting": "Start new sessions from a summary",
    "offloading": "Hand waiting and unchanged re-runs to CI or a cheaper agent",
}


def health(run: Run) -> Section | None:
    fleet = run.summary.health
    if fleet is None or not run.summary.totals.calls:
        return None

    def pair(first: str | None, second: str | None) -> str | None:
        return f"{first} ({second})" if first and second else first

    signal = None if fleet.signal_percent is None else f"{fleet.signal_percent:.1f}%"
    values = {
        "signal_percent": pair(signal, fleet.grade),
        "grade": _counts(fleet.grades),
        "severity": _counts(fleet.severities),
        "cadence": _counts(fleet.cadences),
        "cleaning_saves_tokens": pair(
            whole(fleet.cleaning_saves_tokens), dollars(fleet.cleaning_saves_usd)
        ),
        "drift_ratio": pair(percent(fleet.drift_ratio), dollars(fleet.drift_usd)),
    }
    rows = [
        [
            title,
            values[name] if name in values else whole(getattr(fleet, name)),
            whole(run.tables.sessions[name].count()),
            meaning,
        ]
        for name, (title, meaning) in _MEASURES.items()
    ]
    columns = [
        Column("Measure", "word"),
        Column("Value", "word"),
        Column("Sessions"),
        Column("Meaning", "prose"),
    ]
    return Section(
        "Health",
        "Each figure is over the sessions whose traces hold what it needs.",
        Table(columns, rows),
        folded=True,
    )


def budget(run: Run) -> Section | None:
    week = run.summary.budget
    if week is None:
        return None
    if week.week_start is None:
        return Section("Weekly budget", "Not available: no call has both a date and a price.")
    introduction = (
        f"The reported sessions spent {dollars(week.spent_usd)} of {dollars(week.limit_usd)} in "
        f"the week of {week.week_start}. The highest risk among them is {week.risk}."
    )
    columns = [
        Column("Action", "word"),
        Column(
            "Saves",
            meaning="if that week's sessions go on to a compaction; the savings overlap",
        ),
    ]
    rows = [[_ACTIONS[each.action], dollars(each.saves_usd)] for each in week.actions]
    return Section("Weekly budget", introduction, Table(columns, rows) if rows else None)


def continuity(run: Run) -> Section | None:
    projects = run.tables.projects.drop_nulls("continuity_index").sort(
        "continuity_tax_tokens", descending=True, nulls_last=True, maintain_order=True
    )
    if projects.is_empty():
        return None
    columns = [
        Column("Project", "name"),
        Column("Sessions"),
        Column("Index", meaning="100 where no session repeats another's reading or briefing"),
        *map(Column, ("Files read again", "Texts given again", "Tax in tokens", "Tax")),
    ]
    counts = (
        "sessions",
        "continuity_index",
        "repeated_files",
        "repeated_texts",
        "continuity_tax_tokens",
    )
    rows = [
        [
            each["project"],
            *(whole(each[name]) for name in counts),
            dollars(each["continuity_tax_usd"]),
        ]
        for each in projects.head(_PROJECTS_LISTED).to_dicts()
    ]
    more = projects.height - len(rows)
    return Section(
        "Continuity",
        "What each session of a project had to learn again, and project notes could hold.",
        Table(
            columns, rows, f"{counted(more, 'more project')} in projects.parquet." if more else None
        ),
        folded=True,
    )


def _counts(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or None
