"""Each call's cache rules, as columns."""

from dataclasses import fields

import polars as pl

from ctxrot_pipeline.core.tables import frame
from ctxrot_pipeline.llm.caching import LONG_LIFETIME, CacheRules, cache_rules

_COLUMNS = {each.name: pl.Boolean if each.type is bool else pl.Int64 for each in fields(CacheRules)}


def with_cache_rules(steps: pl.DataFrame) -> pl.DataFrame:
    """Adds a column for each rule. A thread that has written the long cache keeps to it."""
    models = steps["priced_as"].unique()
    rules = frame([vars(cache_rules(model)) for model in models], _COLUMNS).hstack([models])
    steps = steps.join(rules, on="priced_as", how="left", nulls_equal=True, maintain_order="left")
    is_long = (pl.col("cache_write_1h_tokens").fill_null(0) > 0).cum_max()
    lifetime = pl.when(is_long.over("session_key", "thread")).then(LONG_LIFETIME)
    return steps.with_columns(lifetime=lifetime.otherwise("lifetime"))
