"""A comparison of two runs, in words."""

from collections.abc import Callable

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.summary import Change, Comparison
from ctxrot_pipeline.views.fleet.model import Column, Table
from ctxrot_pipeline.views.numbers import dollars, score, whole


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def _points(value: float | None) -> str | None:
    return None if value is None else f"{value * 100:.1f}"


# Each metric's title, and how its values and their differences are written.
_METRICS: dict[
    str, tuple[str, Callable[[float | None], str | None], Callable[[float | None], str | None]]
] = {
    "flagged_share": ("flagged share", _share, _points),
    "waste_share": ("wasted share of a session's tokens", _share, _points),
    "cost_per_session": ("cost per session", dollars, dollars),
    "cost_per_call": ("cost per call", dollars, dollars),
    "cost_per_user_turn": ("cost per user turn", dollars, dollars),
    "spend_per_day": ("spend per working day", dollars, dollars),
    "score": ("score", score, score),
    "peak_context": ("mean peak context", whole, whole),
    "success_rate": ("success rate", _share, _points),
}


def sentence(comparison: Comparison) -> str:
    opening = "Against the baseline" if comparison.against == "baseline" else "Since the last run"
    before, after, shared = (
        comparison.sessions_before,
        comparison.sessions_after,
        comparison.shared_sessions,
    )
    moved = [
        f"the {_METRICS[each.metric][0]} got {each.verdict} ({_values(each)})"
        for each in comparison.changes
        if each.verdict in ("worse", "better")
    ]
    if before == after == shared and all(map(_is_unmoved, comparison.changes)):
        return f"{opening}: the same sessions, and no change."
    if all(each.verdict == "too_little_data" for each in comparison.changes):
        found = ["too little data to compare"]
    else:
        found = moved or ["no clear change"]
        if unchecked := comparison.unchecked():
            found.append(f"too little data for the {', '.join(_METRICS[n][0] for n in unchecked)}")
    among = ", the new against the earlier" * comparison.new_only
    counts = f"{counted(after - shared, 'session')} new, {before - shared:,} gone"
    return f"{opening} ({counts}){among}: {'; '.join(found)}."


def _is_unmoved(change: Change) -> bool:
    value = _METRICS[change.metric][1]
    return value(change.before) == value(change.after)


def table(comparison: Comparison) -> Table:
    columns = [
        Column("Per session", "word"),
        Column("Before"),
        Column("New sessions" if comparison.new_only else "Now"),
        Column("Interval of the change", meaning="over sessions; for shares, in percentage points"),
        Column("Verdict", "word"),
    ]
    shared = 0 if comparison.new_only else comparison.shared_sessions
    return Table(
        columns,
        list(map(row, comparison.changes)),
        f"Sessions in both runs, which damp any change: {shared:,}." if shared else None,
    )


def row(change: Change) -> list[str | None]:
    title, value, difference = _METRICS[change.metric]
    ends = [
        f"{'-' if end < 0 else '+'}{difference(abs(end))}"
        for end in (change.low, change.high)
        if end is not None
    ]
    interval = f"{' to '.join(ends)} ({100 * (change.confidence or 0):g}%)" if ends else None
    verdict = change.verdict.replace("_", " ")
    return [title.capitalize(), value(change.before), value(change.after), interval, verdict]


def _values(change: Change) -> str:
    value = _METRICS[change.metric][1]
    return f"{value(change.before)} to {value(change.after)}"
