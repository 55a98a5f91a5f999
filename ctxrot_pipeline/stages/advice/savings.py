"""One way to state a saving, whatever it comes from."""

from dataclasses import dataclass

import polars as pl

from ctxrot_pipeline.core.tables import ratio
from ctxrot_pipeline.stages.fleet.summary import Example, Saving

SAVED = ("session_key", "saved_usd", "saved_tokens")

_DAYS_OF_A_MONTH = 30
# A shorter span says little about an agent's pace.
_FEWEST_DAYS = 7


@dataclass(frozen=True)
class Spending:
    """What the fleet's sessions spent, against which every saving is stated."""

    sessions: pl.DataFrame

    def saving(self, saved: pl.DataFrame) -> Saving:
        """`saved` has a row for each session that a change touches."""
        totals = self.sessions.select(
            "session_key", "agent", "started_at", "cost_usd", "context_tokens"
        )
        own = saved.select(SAVED).join(totals, on="session_key")
        tokens = int(own["saved_tokens"].sum())
        priced = own.drop_nulls("saved_usd").filter(pl.col("cost_usd") > 0)
        is_priced = 2 * priced["context_tokens"].sum() > own["context_tokens"].sum()
        part, whole = ("saved_usd", "cost_usd") if is_priced else ("saved_tokens", "context_tokens")
        shares = (
            own.filter(pl.col(part).abs() > 1e-9)
            .select(ratio(pl.col(part), pl.col(whole)))
            .to_series()
        )
        usd = float(own["saved_usd"].sum()) if is_priced else None
        return Saving(
            saved_usd=usd,
            saved_tokens=tokens,
            share=float(own[part].sum()) / float(self.sessions[whole].sum() or 1),
            monthly_usd=self._monthly_usd(own) if usd else None,
            low_share=shares.quantile(0.1, "linear"),
            high_share=shares.quantile(0.9, "linear"),
        )

    def example(self, key: str, step: int, evidence: str, call: int | None = None) -> Example:
        name = self.sessions["session_id"].filter(self.sessions["session_key"] == key).item()
        return Example(key, name, step, evidence, call or 0)

    def _monthly_usd(self, saved: pl.DataFrame) -> float | None:
        """Each agent saves at its own pace. A session without a date is no part of any pace."""
        dated = saved.filter(pl.col("started_at").is_not_null(), pl.col("saved_usd") != 0)
        monthly = 0.0
        for (agent,), own in dated.group_by("agent", maintain_order=True):
            days = days_spanned(self.sessions.filter(pl.col("agent").eq_missing(agent)))
            if days is None or days < _FEWEST_DAYS:
                return None
            monthly += float(own["saved_usd"].sum()) * _DAYS_OF_A_MONTH / days
        return monthly or None


def days_spanned(sessions: pl.DataFrame) -> int | None:
    """The days from the first call to the last, counting both ends."""
    last = pl.coalesce("ended_at", "started_at").max().dt.date()
    days = sessions.select((last - pl.col("started_at").min().dt.date()).dt.total_days()).item()
    return None if days is None else max(days, 0) + 1


def dearest_first(table: pl.DataFrame, usd: str, tokens: str) -> pl.DataFrame:
    return table.sort(usd, tokens, descending=True, nulls_last=True, maintain_order=True)
