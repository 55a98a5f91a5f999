"""Adding up a run."""

from datetime import UTC, datetime

from ctxrot_pipeline.config import NAMED_TOKENIZERS, RunConfig
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.llm.tokens import TokenCounter
from ctxrot_pipeline.stages.fleet import totals
from ctxrot_pipeline.stages.fleet.budget import latest_week
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.stages.fleet.rot_curve import rot_curve
from ctxrot_pipeline.stages.fleet.stage import Tally
from ctxrot_pipeline.stages.fleet.summary import FORMAT_VERSION, Summary, TokenizerUsed


def summarise(
    tally: Tally, tables: Overview, counter: TokenCounter, config: RunConfig, run_id: str
) -> Summary:
    return Summary(
        FORMAT_VERSION,
        f"ctxrot-pipeline {__version__}",
        datetime.now(UTC).replace(microsecond=0),
        _inputs(config),
        tally.records,
        totals.fleet_totals(tables.sessions, tables.usage),
        totals.cost_sources(tables.usage),
        rot_curve(tables, config.thresholds),
        totals.problem_counts(tables.problems),
        totals.left_out(tables.problems, tally.filtered_sessions),
        _tokenizer(counter, config),
        config.timezone or "UTC",
        totals.days(tables.usage),
        totals.waste_by_kind(tables.findings),
        totals.fleet_health(tables.sessions, tables.projects),
        latest_week(tables.sessions, tables.scan("steps"), config.budget),
        run_id=run_id,
        windows=tally.windows,
    )


def _inputs(config: RunConfig) -> list[str]:
    if not config.report.content:
        return [f"input {number}" for number in range(1, len(config.inputs) + 1)]
    return [config.redaction.redactor().text(path_text(path), is_id=True) for path in config.inputs]


def _tokenizer(counter: TokenCounter, config: RunConfig) -> TokenizerUsed:
    """Its name may be a path, and a failed download may name one or a proxy's password."""
    name, reason = counter.name, counter.fallback_reason
    if config.report.content:
        return TokenizerUsed(name, reason and config.redaction.redactor().text(reason))
    name = name if config.tokenizer in NAMED_TOKENIZERS else "tokenizer.json"
    return TokenizerUsed(name, reason and reason.partition(" (")[0])
