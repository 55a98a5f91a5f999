"""What lies ahead of each session. Its agent's other sessions show where it will be compacted."""

import polars as pl

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.model_names import one_spelling
from ctxrot_pipeline.core.tables import collected
from ctxrot_pipeline.stages.analyse.metrics import formulas
from ctxrot_pipeline.stages.analyse.metrics.epochs import DRIFT_WHERE_IT_APPLIES
from ctxrot_pipeline.traces.model import CLAUDE_CODE

_STANDARD_WINDOW = 200_000
# A program's run is over when it returns. Nobody goes on with it, cleans it up or restarts it.
_AHEAD = r"^(compaction_tokens|turns_remaining|entropy.*|cadence.*|.*ing_saves_(tokens|usd))$"
# Outside coding, a session that would have to go on far longer than it did is such a run too.
_IS_OUT_OF_REACH = pl.col("turns_remaining") > pl.max_horizontal(100, 10 * pl.col("steps"))
_IS_OVER = pl.col("dspy") | (~pl.col("works_on_files") & _IS_OUT_OF_REACH).fill_null(False)
_WORKING = (
    *("last_model", "last_context_window", "last_window_source", "main_peak", "shown_window"),
    *("turns_in_epoch", "epoch_start_tokens", "opening_tokens", "was_compacted", "cached_price"),
    *("waiting_usd_per_turn", "tangent_tokens", "entered_tokens", "unanswered_tokens"),
    *(
        "parentless_tokens",
        "keeps_images",
        "shows_results",
        "works_on_files",
        "reports_cache",
        "is_scored",
        "is_assessed",
    ),
)


def with_outlook(
    sessions: pl.DataFrame, steps: pl.LazyFrame, thresholds: Thresholds
) -> pl.DataFrame:
    noise, is_assessed = pl.col("noise_tokens"), pl.col("is_assessed")
    shown = (
        steps.filter(pl.col("context_tokens").is_not_null(), window_source="compaction")
        .join(sessions.lazy().select("session_key", "agent"), on="session_key")
        .group_by("agent", last_model="model")
        .agg(shown_window=pl.col("context_window").max())
        .collect()
    )
    names = pl.concat([shown["last_model"], sessions["last_model"]]).drop_nulls().unique()
    model = pl.col("last_model").replace(one_spelling(names))
    shown = shown.group_by("agent", model).max()
    return collected(
        sessions.lazy()
        .with_columns(model)
        .join(
            shown.lazy(),
            on=("agent", "last_model"),
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
        .with_columns(compaction_tokens=_compaction_point(thresholds))
        .with_columns(turns_remaining=formulas.turns_remaining())
        .with_columns(
            entropy=formulas.entropy(),
            cadence_score=formulas.cadence_score(),
            cleaning_saves_tokens=noise * pl.col("turns_remaining"),
            cleaning_saves_usd=formulas.avoided_usd(noise),
            splitting_saves_usd=pl.when(pl.col("drift_ratio").is_not_null()).then(
                formulas.avoided_usd(pl.col("tangent_tokens").fill_null(0))
            ),
            restarting_saves_usd=formulas.avoided_usd(
                (
                    pl.col("last_context_tokens")
                    - pl.col("opening_tokens")
                    - thresholds.handover_tokens
                ).clip(0)
            ),
            offloading_saves_usd=pl.when(is_assessed).then(
                pl.col("waiting_usd_per_turn") * pl.col("turns_remaining")
            ),
        )
        .with_columns(entropy_level=formulas.entropy_level(), cadence=formulas.cadence())
        .with_columns(
            pl.when(~_IS_OVER).then(pl.col(_AHEAD)).name.keep(),
            DRIFT_WHERE_IT_APPLIES,
        )
        .drop(_WORKING)
    )


def _compaction_point(thresholds: Thresholds) -> pl.Expr:
    """A catalogue lists a model's largest window, so the agent's other sessions say more."""
    window, source = pl.col("last_context_window"), pl.col("last_window_source")
    peak, shown = pl.col("main_peak"), pl.col("shown_window")
    # Claude Code uses a long window only on request, which a transcript doesn't record.
    is_doubtful = (
        (pl.col("agent") == CLAUDE_CODE) & (window > _STANDARD_WINDOW) & (peak <= _STANDARD_WINDOW)
    )
    return (
        pl.when(source == "compaction")
        .then(window)
        .when(source == "catalog", peak <= shown)
        .then(shown)
        .when((source == "setting") | ((source == "catalog") & ~is_doubtful.fill_null(False)))
        .then((window * thresholds.compaction_trigger_share).round().cast(pl.Int64))
    )
