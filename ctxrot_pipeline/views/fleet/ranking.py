"""Which sessions, and which of their findings, come first."""

import polars as pl

from ctxrot_pipeline.core.tables import joined
from ctxrot_pipeline.stages.fleet.overview import Overview
from ctxrot_pipeline.views.fleet.model import Run

_LONGEST_TITLE = 100
_OPENING, _TASKS_OF_A_TEMPLATE = r"^[^:]{20,80}: ", 3
_WORST_BEFORE_EXAMPLES = 3


def ranked(sessions: pl.DataFrame) -> pl.DataFrame:
    return sessions[ranking(sessions)]


def ranking(sessions: pl.DataFrame) -> pl.Series:
    """Their rows, the worst first."""
    by = ("flagged", "rot_score", "peak_context_tokens", "session_key")
    return sessions.select(pl.arg_sort_by(by, descending=True, nulls_last=True)).to_series()


def described(tables: Overview, titles: pl.DataFrame) -> pl.DataFrame:
    """With the columns that `Run` adds to them."""
    floors = tables.usage.group_by("session_key").agg(pl.col("floor_calls").sum())
    sessions = joined(joined(tables.sessions, floors, "session_key"), titles, "session_key")
    sessions = sessions.with_columns(pl.col("floor_calls").fill_null(0))
    return sessions.with_columns(title=_without_template()).with_columns(title=_shortened())


def _without_template() -> pl.Expr:
    """A harness opens every task with the same words, which say nothing about any one of them."""
    title = pl.col("title")
    opening = title.str.extract(_OPENING, 0)
    is_template = title.n_unique().over(opening) >= _TASKS_OF_A_TEMPLATE
    return pl.when(is_template).then(title.str.replace(_OPENING, "")).otherwise(title)


def _shortened() -> pl.Expr:
    title = pl.col("title")
    cut = title.str.head(_LONGEST_TITLE).str.replace(r"[\s,.:;]+\S{0,20}$", "") + "…"
    return pl.when(title.str.len_chars() > _LONGEST_TITLE).then(cut).otherwise(title)


def by_interest(run: Run) -> pl.Series:
    """The sessions' rows: the worst and the dearest in turns, after those asked for or cited."""
    key, worst = pl.col("session_key"), pl.int_range(pl.len())
    cost = pl.struct(pl.col("cost_usd", "context_tokens").fill_null(0), -worst)
    dearest = cost.rank("ordinal", descending=True).cast(pl.Int64) - 1
    turn = pl.min_horizontal(2 * worst, 2 * dearest + 1)
    cited = [item.example.session_key for item in run.summary.advice if item.example]
    is_cited = key.is_in(pl.Series(cited, dtype=pl.String).implode())
    order = (key != (run.config.focus or ""), ~(is_cited | (turn < _WORST_BEFORE_EXAMPLES)), turn)
    return run.sessions.select(pl.arg_sort_by(order)).to_series()


def ranked_findings(findings: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """Those of these sessions. `flags` marks the largest of each kind that flagged its session."""
    reasons = sessions.select("session_key", reasons=pl.col("flag_reasons").str.split(" "))
    size = pl.struct("occurrences", "wasted_tokens").rank("ordinal", descending=True)
    return (
        findings.join(reasons, on="session_key", maintain_order="left")
        .with_columns(
            flags=pl.col("reasons").list.contains(pl.col("kind"))
            & (size.over("session_key", "kind") == 1)
        )
        .sort(
            "flags",
            "is_trouble",
            pl.coalesce("episode_usd", "wasted_usd"),
            "wasted_tokens",
            descending=True,
            nulls_last=True,
            maintain_order=True,
        )
    )
