"""One way to state a saving, whatever it comes from."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ctxrot_pipeline.core.tables import ratio
from ctxrot_pipeline.stages.fleet.summary import Example, Saving

SAVED = ("session_key", "saved_usd", "saved_tokens")

_DAYS_OF_A_MONTH = 30


@dataclass(frozen=True)
class Fleet:
    sessions: pl.DataFrame

    @cached_property
    def days(self) -> int | None:
        """From the day of its first call to that of its last."""
        last = pl.coalesce("ended_at", "started_at").max().dt.date()
        span = self.sessions.select((last - pl.col("started_at").min().dt.date()).dt.total_days())
        return None if span.item() is None else max(span.item(), 0) + 1

    def saving(self, saved: pl.DataFrame) -> Saving:
        """`saved` has a row for each session that a change touches."""
        totals = self.sessions.select("session_key", "cost_usd", "context_tokens")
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
            monthly_usd=usd * _DAYS_OF_A_MONTH / self.days if usd and self.days else None,
            low_share=shares.quantile(0.1, "linear"),
            high_share=shares.quantile(0.9, "linear"),
        )

    def example(self, key: str, step: int, evidence: str, call: int | None = None) -> Example:
        name = self.sessions["session_id"].filter(self.sessions["session_key"] == key).item()
        return Example(key, name, step, evidence, call or 0)


def dearest_first(table: pl.DataFrame, usd: str, tokens: str) -> pl.DataFrame:
    return table.sort(usd, tokens, descending=True, nulls_last=True, maintain_order=True)
