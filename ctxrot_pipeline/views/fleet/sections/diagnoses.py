"""What a model made of the flagged sessions. Its words are shown as text, and as the model's."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.stages.fleet.summary import DeepRun
from ctxrot_pipeline.views.fleet.model import Column, Note, Run, Section, Table
from ctxrot_pipeline.views.numbers import dollars, whole

Row = dict[str, Any]

_LISTED = 50
_LEVELS = {"none": 0, "mild": 1, "moderate": 2, "severe": 3}
_STATUSES = {
    "done": "analysed",
    "saved": "saved earlier",
    "planned": "would be sent",
    "failed": "failed",
    "skipped": "skipped",
}
# Onsets that lie closer than this agree.
_NEAR_STEPS = 5


def diagnoses(run: Run) -> Section | None:
    deep, rows = run.summary.deep, _rows(run)
    if deep is None or not rows:
        return None
    columns = [
        Column("Session", "name"),
        Column("Status", "word"),
        Column("Metrics say", "word"),
        Column("Model says", "word"),
        Column("Remarks", "message"),
    ]
    listed = [
        [
            row["session_id"],
            _STATUSES[row["status"]],
            row["metric_severity"],
            opinion(row) if row["severity"] else "-",
            " ".join(_remarks(row)) or "-",
        ]
        for row in rows[:_LISTED]
    ]
    more = (
        f"{counted(len(rows) - _LISTED, 'more session')} in diagnoses.parquet."
        if len(rows) > _LISTED
        else None
    )
    notes = [
        Note(
            row["session_id"],
            f"The model advises: {' '.join(row['recommendations'] or ()) or '-'}",
            row["report"],
            "The model's report",
        )
        for row in rows[:_LISTED]
        if row["report"]
    ]
    introduction = f"{status_line(deep, rows)} A model wrote these diagnoses, and it can be wrong."
    if notes:
        introduction += " Its full reports are in report.html and tables/diagnoses.parquet."
    return Section("Deep diagnoses", introduction, Table(columns, listed, more), notes=notes)


def recurring_causes(run: Run) -> Section | None:
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for row in _rows(run):
        for kind, cause in zip(
            row["cause_kinds"] or (), row["causes"] or row["cause_kinds"] or (), strict=True
        ):
            # A cause of no listed kind recurs only in the same words.
            group = kind if kind != "other" else " ".join(cause.lower().split())
            groups[group].setdefault(row["session_key"], cause)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))[:_LISTED]
    if not ranked:
        return None
    columns = [
        Column("Cause", "message"),
        Column("Sessions"),
        Column("In the model's words", "message"),
    ]
    rows = [[kind, whole(len(causes)), next(iter(causes.values()))] for kind, causes in ranked]
    return Section(
        "Causes that the model names",
        "The commonest first, with the worst session's wording.",
        Table(columns, rows),
    )


def terminal_lines(run: Run) -> list[str]:
    if run.summary.deep is None:
        return []
    rows = _rows(run)
    lines = [f"Deep analysis: {status_line(run.summary.deep, rows)}"]
    failed = [row for row in rows if row["status"] == "failed"]
    lines += (f"  {row['session_id']}: {' '.join(_remarks(row))}" for row in failed)
    return lines


def status_line(deep: DeepRun, rows: list[Row]) -> str:
    counts = ", ".join(f"{count:,} {_STATUSES[status]}" for status, count in deep.sessions.items())
    if not counts:
        return "No session is flagged, so none was sent."
    if not deep.requests:
        return f"{counts}; no request was made."
    usd = None if deep.spent_usd is None else deep.spent_usd + deep.doubtful_usd
    is_bound = any(row["cost_is_bound"] for row in rows if row["status"] != "saved")
    spent = cost(usd, deep.tokens, is_bound)
    why = ", since some have no reported usage" if is_bound else ""
    return f"{counts}; {counted(deep.requests, 'request')} cost {spent}{why}."


def cost(usd: float | None, tokens: int, is_bound: bool | None) -> str:
    return ("at most " if is_bound else "") + (dollars(usd) or f"{tokens:,} tokens")


def opinion(diagnosis: Row) -> str:
    onset = diagnosis["onset"]
    return str(diagnosis["severity"]) + ("" if onset is None else f", from step {onset:,}")


def doubts(diagnosis: Row) -> Iterator[str]:
    if diagnosis["out_of_iterations"]:
        yield "It ran out of rounds and had to conclude; a higher --max-iters analyses it anew."
    if diagnosis["severity"] not in _LEVELS:
        yield "It gave no severity that could be read."
    if missing := diagnosis["missing_sections"]:
        yield f"Its report lacks: {', '.join(missing)}."
    if unknown := diagnosis["unknown_steps"]:
        yield f"It cites steps that don't exist: {', '.join(map(str, unknown[:10]))}."
    if quotes := diagnosis["unverified_quotes"]:
        yield f'Not in the trace: {counted(len(quotes), "quote")}, such as "{quotes[0][:80]}".'
    if failed := diagnosis["failed_requests"]:
        yield f"It went without the answers to {counted(failed, 'failed request')}."


def _remarks(row: Row) -> Iterator[str]:
    if row["status"] == "planned":
        likely = f", roughly {dollars(row['likely_usd'])}" if row["likely_usd"] else ""
        yield f"{counted(row['steps'], 'step')} and {row['text_tokens']:,} tokens of text{likely}."
    if row["reason"]:
        yield row["reason"]
    if row["status"] == "failed" and row["cost_usd"]:
        yield f"It cost {cost(row['cost_usd'], 0, row['cost_is_bound'])}."
    if row["severity"] is None:
        return
    said, measured = (_LEVELS.get(row[name]) for name in ("severity", "metric_severity"))
    if said is not None and measured is not None and (said == 0 or abs(said - measured) > 1):
        yield "It disagrees with the metrics on how bad it is."
    elif (
        row["onset"]
        and row["metric_onset"]
        and abs(row["onset"] - row["metric_onset"]) > _NEAR_STEPS
    ):
        yield f"It disagrees on the onset: repetition begins at step {row['metric_onset']:,}."
    yield from doubts(row)


def _rows(run: Run) -> list[Row]:
    measured = run.tables.sessions.select(
        "session_key",
        "session_id",
        "steps",
        metric_severity="severity",
        metric_onset="onset_iteration",
    )
    return run.tables.diagnoses.join(measured, on="session_key", maintain_order="left").to_dicts()
