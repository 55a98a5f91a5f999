"""From the numbers that steps have in their record to those that they have in their session."""

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, collected, joined


class Numbering:
    """Each record numbers its steps from 1, so a new number is found without a search."""

    def __init__(self, steps: pl.DataFrame, kept: pl.DataFrame) -> None:
        """`kept` are those of the steps that stay, each with its new `number`."""
        ordered = steps.lazy().select(STEP_KEY).sort(STEP_KEY)
        numbers = collected(joined(ordered, kept.lazy().select(*STEP_KEY, "number"), STEP_KEY))
        self._numbers = numbers["number"]
        self._records = (
            numbers.with_row_index()
            .group_by("session_key")
            .agg(first_row=pl.col("index").first(), last_step=pl.len())
        )

    def applied(self, table: pl.LazyFrame, own: str, *others: str) -> pl.LazyFrame:
        """Rows whose `own` step was dropped go with it."""

        def new(column: str) -> pl.Expr:
            step = pl.col(column)
            row = pl.when(step.is_between(1, "last_step")).then(pl.col("first_row") + step - 1)
            return pl.lit(self._numbers).gather(row).alias(column)

        return (
            joined(table, self._records.lazy(), "session_key")
            .filter(pl.col(own).is_null() | new(own).is_not_null())
            .with_columns(map(new, (own, *others)))
            .drop("first_row", "last_step")
        )
