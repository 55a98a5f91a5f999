"""Dead weight that needs no second look to tell: oversized results, images and tangents."""

import polars as pl

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN, Thresholds
from ctxrot_pipeline.core.tables import CALL_KEY, STEP_KEY, joined
from ctxrot_pipeline.stages.analyse.findings.model import (
    FINDING_KEY,
    Found,
    Kind,
    Ledger,
    commonest,
    exchanges,
    grouped,
    runs,
    spans,
)


def excess_share(thresholds: Thresholds) -> pl.Expr:
    """Of a message's text, the part above the cap for tool results."""
    excess = _characters() - thresholds.large_output_characters
    is_large = (pl.col("role") == "tool") & (excess >= max(thresholds.least_excess_characters, 1))
    return pl.when(is_large).then(excess / _characters()).otherwise(0.0)


def large_outputs(ledger: Ledger) -> Found:
    cap = ledger.thresholds.large_output_characters
    large = _by_message(ledger, excess_share(ledger.thresholds) > 0)
    evidence = pl.format(
        f"A result of {{}} characters, over the cap of {cap:,}.",
        grouped(_characters()),
    )
    return Found(
        large.with_columns(evidence=evidence),
        large.with_columns(portion=pl.lit("excess")),
    )


def images(ledger: Ledger) -> Found:
    after = ledger.steps.select("session_key", entered_step="step", since="next_step")
    carried = _by_message(ledger, pl.col("images") > 0).join(
        after.drop_nulls(), on=("session_key", "entered_step")
    )
    size = pl.when(pl.col("image_tokens") > 0).then(
        pl.format("of about {} tokens", grouped(pl.col("image_tokens")))
    )
    evidence = pl.format(
        "Image content {} stayed in the context after step {} had seen it.",
        size.fill_null("of unknown size"),
        "entered_step",
    )
    return Found(
        carried.with_columns(evidence=evidence, occurrences="images"),
        carried.with_columns(portion=pl.lit("images")),
    )


def tangents(ledger: Ledger) -> Found:
    placed = ledger.steps.drop_nulls("scope").with_columns(
        back_at=pl.when(pl.col("scope") == "inside")
        .then("step")
        .backward_fill()
        .over("session_key", "thread")
    )
    # While the agent is still out there, what it found is its work and no dead weight.
    is_away = (pl.col("scope") == "outside") & ~pl.col("tool_failed").fill_null(False)
    outside = runs(placed, is_away).drop_nulls("back_at")
    claims = (
        exchanges(ledger, outside, "back_at")
        .filter(pl.col("tokens").sum().over(FINDING_KEY) >= ledger.thresholds.tangent_least_tokens)
        .with_columns(since="back_at")
    )
    paths = (
        ledger.file_accesses.filter(scope="outside").group_by(STEP_KEY).agg(pl.col("path").first())
    )
    findings = spans(
        joined(outside.join(claims, on=FINDING_KEY, how="semi"), paths, STEP_KEY),
        tool_name=commonest("tool_name"),
        path=commonest("path"),
        back_at=pl.col("back_at").first(),
    )
    evidence = pl.format(
        "Only files outside the working directory were touched, until step {} came back to it.",
        "back_at",
    )
    return Found(findings.with_columns(evidence=evidence), claims)


def _characters() -> pl.Expr:
    return pl.col("characters").fill_null(pl.col("tokens") * CHARACTERS_PER_TOKEN)


def _by_message(ledger: Ledger, condition: pl.Expr) -> pl.DataFrame:
    step = pl.coalesce("from_step", "entered_step")
    paths = ledger.file_accesses.group_by(CALL_KEY).agg(pl.col("path").last())
    chosen = ledger.messages.filter(condition, pl.col("entered_step").is_not_null()).with_columns(
        finding="position", step=step, first_step=step, last_step=step, call="from_call"
    )
    return joined(chosen, paths, CALL_KEY)


LARGE_OUTPUT = Kind(
    "large_output",
    "Large outputs",
    "Cap large outputs",
    f"what a tool returns beyond {Thresholds().large_output_characters:,} characters (by default)",
    "Cap the output of {tool}, keeping its start and end, and offer line ranges or a filter for "
    "the rest.",
    large_outputs,
    sees_copies=True,
)
IMAGE = Kind(
    "image",
    "Images",
    "Drop images once seen",
    "an image carried on after the call that looked at it",
    "Replace an image with a line of text once the model has seen it, or send it smaller.",
    images,
    sees_copies=True,
    applies=lambda ledger: ledger.messages["images"].sum(),
)
TANGENT = Kind(
    "tangent",
    "Tangents",
    "Split tangents off",
    "work outside the working directory, carried on after it ended",
    "Hand work in other folders to a sub-agent or a session of its own, and keep only the answer.",
    tangents,
    sees_copies=True,
    applies=lambda ledger: (ledger.steps["scope"] == "outside").any(),
)
