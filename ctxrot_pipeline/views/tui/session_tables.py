"""One session's tables, arranged for its tabs. Where a row has a `step`, Enter opens it."""

import json
from collections import defaultdict

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.tables import AnalysedTables, ledger_totals, ratio
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.traces.model import MAIN_THREAD
from ctxrot_pipeline.views.fleet.bill import PART_TITLES
from ctxrot_pipeline.views.fleet.sections.findings import evidence
from ctxrot_pipeline.views.numbers import score
from ctxrot_pipeline.views.terminal.session import tools_by_step

_TRIFLE_USD = 0.005
_TOTALS = ("cost_usd", "cost_estimated", "unpriced_calls", "estimated_calls")


def labels(tables: AnalysedTables, redactor: Redactor) -> str:
    """What the session ran for, how it did, and its tags."""
    session = tables.sessions.row(0, named=True)
    tags = json.loads(session["tags"] or "{}")
    facts = (
        session["purpose"] if session["purpose"] != "run" else None,
        None if session["score"] is None else f"score {score(session['score'])}",
        *(f"{key}={value}" for key, value in tags.items()),
    )
    return redactor.text(", ".join(filter(None, facts)))


def spend(tables: AnalysedTables, redactor: Redactor) -> pl.DataFrame:
    """Shares are of the cost or, without prices, of the tokens."""
    weight = pl.col("usd" if tables.spend["usd"].sum() else "tokens")
    names = [redactor.text(name or "") for name in tables.spend["name"]]
    # Rounding can leave a trifle below zero, which would read as "$-0.00".
    usd = pl.when(pl.col("usd").is_between(-_TRIFLE_USD, 0)).then(0.0).otherwise("usd")
    return (
        tables.spend.with_columns(usd=usd)
        .with_columns(
            pl.col("part").replace(PART_TITLES),
            name=pl.Series(names, dtype=pl.String),
            share=ratio(weight, weight.sum()),
        )
        .sort("share", "tokens", descending=True, nulls_last=True)
    )


def findings(tables: AnalysedTables, redactor: Redactor) -> pl.DataFrame:
    """Episodes of trouble first, and then the dearest."""
    seen = [redactor.text(evidence(each)) for each in tables.findings.to_dicts()]
    return tables.findings.with_columns(
        evidence=pl.Series(seen, dtype=pl.String), step="first_step", alert="is_trouble"
    ).sort(
        ["is_trouble", "wasted_usd", "wasted_tokens"],
        descending=True,
        nulls_last=True,
        maintain_order=True,
    )


def steps(tables: AnalysedTables, thresholds: Thresholds) -> pl.DataFrame:
    tools = tools_by_step(tables.tool_calls.to_dicts())
    used = [", ".join(tools[number]) or None for number in tables.steps["step"]]
    repeats = pl.col("ngram_jaccard") > thresholds.repetition
    notes = (
        pl.when(repeats).then(pl.lit("repeats")),
        pl.when("failed").then(pl.lit("failed")),
        pl.when(pl.col("compaction_source").is_not_null()).then(pl.lit("compacted")),
        pl.when("copied").then(pl.lit("copied")),
        pl.col("predictor"),
        pl.lit(pl.Series(used, dtype=pl.String)),
        pl.when(pl.col("thread") != MAIN_THREAD).then(pl.format("in {}", "thread")),
    )
    return tables.steps.with_columns(
        notes=pl.concat_str(notes, separator=", ", ignore_nulls=True),
        alert=repeats | pl.col("failed"),
    ).sort("step")


def threads(tables: AnalysedTables) -> pl.DataFrame:
    """Each sub-agent or sub-query beneath the thread that started it."""
    totals = ledger_totals()
    table = (
        tables.steps.group_by("thread")
        .agg(
            pl.col("step", "parent_step").min(),
            steps=pl.len(),
            peak_context_tokens=pl.col("context_tokens").max(),
            **{name: totals[name] for name in _TOTALS},
        )
        .sort("step")
    )
    thread_of = dict(tables.steps.select("step", "thread").iter_rows())
    children: dict[str | None, list[str]] = defaultdict(list)
    placed: set[str] = set()
    for thread, parent_step in table.select("thread", "parent_step").iter_rows():
        # Only an earlier thread can be a parent, so that a damaged trace makes no cycle.
        parent = thread_of.get(parent_step, MAIN_THREAD)
        children[parent if parent in placed else None].append(thread)
        placed.add(thread)
    labels: dict[str, str] = {}
    waiting = [(thread, "", "") for thread in reversed(children[None])]
    while waiting:
        thread, branch, indent = waiting.pop()
        labels[thread] = branch + thread
        for place, child in enumerate(reversed(children[thread])):
            fork, line = ("├─ ", "│  ") if place else ("└─ ", "   ")
            waiting.append((child, indent + fork, indent + line))
    order = pl.DataFrame(
        {"thread": list(labels), "label": list(labels.values())},
        {"thread": pl.String, "label": pl.String},
    )
    return order.join(table, on="thread", maintain_order="left")
