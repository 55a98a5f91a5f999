"""Every measure by which two sets of sessions are compared."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from ctxrot_pipeline.core.tables import ratio


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    unit: Literal["share", "dollars", "tokens", "score"]
    # Null for a session that can't show it.
    per_session: pl.Expr
    higher_is_worse: bool = True
    # Whether it rests on the tokenizer always, or only where calls have no recorded usage.
    needs_tokenizer: Literal["always", "for_estimates", "never"] = "for_estimates"
    # If given, the measure is the sum of `per_session` over the sum of this.
    divisor: pl.Expr | None = None
    # Whether the sessions that began on one day are summed, and days are compared.
    is_daily: bool = False

    @property
    def columns(self) -> set[str]:
        used = (each for each in (self.per_session, self.divisor) if each is not None)
        return {name for each in used for name in each.meta.root_names()}

    def values(self, sessions: pl.DataFrame) -> pl.Series:
        """The sample whose mean is the measure. Empty if an earlier release lacked its columns."""
        if not self.columns <= set(sessions.columns):
            return pl.Series(dtype=pl.Float64)
        if self.is_daily:
            known = sessions.select(day=pl.col("started_at").dt.date(), value=self.per_session)
            return known.drop_nulls().group_by("day").sum().sort("day")["value"]
        sessions = rot_figures_of(sessions)
        if self.divisor is None:
            return sessions.select(self.per_session).to_series().drop_nulls()
        pairs = sessions.select(top=self.per_session, bottom=self.divisor).drop_nulls()
        top, bottom = pl.col("top"), pl.col("bottom")
        whole = ratio(top.sum(), bottom.sum())
        # The mean of these is the ratio, and their spread gives its interval.
        return pairs.select(whole + (top - whole * bottom) / bottom.mean()).to_series().drop_nulls()


_COST = pl.when(pl.col("unpriced_calls") == 0).then("cost_usd")
_FLAGGED = pl.when(pl.col("rot_score").is_not_null()).then("flagged")
_WASTE = ratio(pl.col("wasted_tokens"), pl.sum_horizontal("context_tokens", "output_tokens"))
_SCORE = pl.coalesce("score", pl.col("success").cast(pl.Float64))
_PRICED_CALLS = ratio(pl.col("cost_usd"), pl.col("cost_per_turn_usd"))
_USER_TURNS = pl.col("user_turns").replace(0, None)

_ALL = (
    Measure("flagged_share", "flagged share", "share", _FLAGGED, needs_tokenizer="always"),
    Measure(
        "waste_share",
        "wasted share of a session's tokens",
        "share",
        _WASTE,
        needs_tokenizer="always",
    ),
    Measure("cost_per_session", "cost per session", "dollars", _COST),
    Measure("cost_per_call", "cost per call", "dollars", _COST, divisor=_PRICED_CALLS),
    Measure("cost_per_user_turn", "cost per user turn", "dollars", _COST, divisor=_USER_TURNS),
    Measure("spend_per_day", "spend per working day", "dollars", pl.col("cost_usd"), is_daily=True),
    Measure("peak_context", "mean peak context", "tokens", pl.col("peak_context_tokens")),
    Measure(
        "success_rate",
        "success rate",
        "share",
        pl.col("success"),
        higher_is_worse=False,
        needs_tokenizer="never",
    ),
    Measure("score", "score", "score", _SCORE, higher_is_worse=False, needs_tokenizer="never"),
)
MEASURES = {each.name: each for each in _ALL}

# The measures of each kind of comparison, with the confidence of their intervals. Between runs the
# one-sided risks add up to 2%, which leaves room for skew under the gate's promise of 5%.
BETWEEN_RUNS = {
    "flagged_share": 0.98,
    **dict.fromkeys(("waste_share", "cost_per_session", "peak_context", "success_rate"), 0.995),
}
AROUND_A_DATE = dict.fromkeys(
    ("cost_per_call", "cost_per_user_turn", "spend_per_day", "flagged_share", "success_rate"), 0.95
)
BETWEEN_GROUPS = dict.fromkeys(("score", "cost_per_session", "peak_context", "flagged_share"), 0.95)


def rot_figures_of(sessions: pl.DataFrame) -> pl.DataFrame:
    """Leaves out judges and trials, unless an earlier release didn't tell them apart."""
    return sessions.filter("in_rot_figures") if "in_rot_figures" in sessions.columns else sessions


def mean_of(values: pl.Series) -> float | None:
    return float(values.sum()) / len(values) if len(values) else None
