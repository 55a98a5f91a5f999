"""What was wasted: by kind of finding, and the dearest findings themselves."""

from typing import Any

import polars as pl

from ctxrot_pipeline.kinds import KINDS
from ctxrot_pipeline.report.model import Column, Run, Section, Table
from ctxrot_pipeline.report.numbers import dollars, place, step_range, whole

_LISTED = 15


def waste_by_kind(run: Run) -> Section | None:
    if not run.summary.findings:
        return None
    tools = run.tables.findings.group_by("kind", "tool_name").agg(pl.col("wasted_tokens").sum())
    dearest_tool = dict(
        tools.sort("wasted_tokens", "tool_name").select("kind", "tool_name").iter_rows()
    )
    columns = [
        Column("Finding", "message"),
        *map(Column, ("Count", "Sessions", "Tokens", "Cost")),
        Column("Remedy", "message"),
    ]
    rows = [
        [
            f"{KINDS[name].title}: {KINDS[name].meaning}",
            *map(whole, (waste.findings, waste.sessions, waste.wasted_tokens)),
            dollars(waste.wasted_usd),
            KINDS[name].remedy_for(dearest_tool[name]),
        ]
        for name, waste in run.summary.findings.items()
    ]
    introduction = (
        "A wasted token counts for every call that carried it, at what that call paid for it, "
        "and under one finding only."
    )
    return Section("Waste", introduction, Table(columns, rows))


def dearest_findings(run: Run) -> Section | None:
    findings = run.tables.findings
    dearest = findings.sort(
        "wasted_usd", "wasted_tokens", descending=True, nulls_last=True, maintain_order=True
    ).head(_LISTED)
    if dearest.is_empty():
        return None
    names = run.tables.sessions.select("session_key", "session_id")
    columns = [
        Column("Session", "name"),
        Column("Kind", "name"),
        Column("Steps"),
        Column("Evidence", "message"),
        Column("Tokens"),
        Column("Cost"),
        Column("Source", "name"),
    ]
    rows = [
        [
            each["session_id"],
            each["kind"],
            step_range(each["first_step"], each["last_step"]),
            evidence(each),
            whole(each["wasted_tokens"]),
            dollars(each["wasted_usd"]),
            source(each, run.summary.inputs),
        ]
        for each in dearest.join(names, on="session_key", maintain_order="left").to_dicts()
    ]
    return Section(
        "Dearest findings",
        f"All {findings.height:,} are in findings.parquet.",
        Table(columns, rows),
    )


def source(row: dict[str, Any], inputs: list[str]) -> str:
    return (
        f"{place(row['source_file'], row['source_line'], inputs)} {row['source_pointer']}".strip()
    )


def evidence(finding: dict[str, Any]) -> str:
    subject = " ".join(filter(None, (finding["tool_name"], finding["path"])))
    return f"{subject}: {finding['evidence']}" if subject else str(finding["evidence"])
