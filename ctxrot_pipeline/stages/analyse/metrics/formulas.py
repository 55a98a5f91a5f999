"""ContextSpectre's formulas over a session's figures. docs/metrics.md gives each in words."""

import polars as pl

_GRADES = ((90, "A"), (75, "B"), (60, "C"), (40, "D"))
_ENTROPY_BANDS = ((75, "critical"), (50, "high"), (20, "medium"))
_FEW_TURNS, _MANY_TURNS = 10, 30
_NOISY, _VERY_NOISY = 0.15, 0.30
_FAST_GROWTH = 2_000
_LONG_UNCLEANED = 50
_WORTH_CLEANING = 5_000
_DUE, _OVERDUE = 40, 70
_LOW_BUDGET, _SPENT_BUDGET = 0.2, 0.1
_MOST_COMPACTIONS = 10

_turns_left, _noise_ratio = pl.col("turns_remaining"), pl.col("noise_ratio")


def band(value: pl.Expr, above: tuple[tuple[float, str], ...], otherwise: str) -> pl.Expr:
    named = (pl.when(value > floor).then(pl.lit(name)) for floor, name in above)
    return pl.coalesce(*named, pl.when(value.is_not_null()).then(pl.lit(otherwise)))


def growth_per_turn() -> pl.Expr:
    last, turns = pl.col("last_context_tokens"), pl.col("turns_in_epoch")
    since_compaction = pl.when(turns > 1).then((last - pl.col("epoch_start_tokens")) / (turns - 1))
    return pl.when("was_compacted").then(since_compaction).otherwise(last / turns)


def turns_remaining() -> pl.Expr:
    room, growth = (
        pl.col("compaction_tokens") - pl.col("last_context_tokens"),
        pl.col("growth_per_turn"),
    )
    return pl.when(room <= 0).then(0).when(growth > 0).then((room / growth).floor().cast(pl.Int64))


def grade() -> pl.Expr:
    return band(pl.col("signal_percent"), _GRADES, "F")


def entropy() -> pl.Expr:
    pressure = pl.col("last_context_tokens") / pl.col("compaction_tokens")
    weighted = (
        (1 - pl.col("signal_percent") / 100) * 0.30
        + _unit(pressure) * 0.25
        + pl.col("drift_ratio") * 0.20
        + _unit(pl.col("orphan_ratio")) * 0.15
        + _unit(pl.col("compactions") / _MOST_COMPACTIONS) * 0.10
    )
    return _unit(weighted) * 100


def entropy_level() -> pl.Expr:
    return band(pl.col("entropy"), _ENTROPY_BANDS, "low")


def cadence_score() -> pl.Expr:
    proximity = _unit((_MANY_TURNS - _turns_left) / (_MANY_TURNS - _FEW_TURNS)).fill_null(0)
    return (
        _unit(_noise_ratio / _VERY_NOISY) * 40
        + proximity * 30
        + _unit(pl.col("growth_per_turn").fill_null(0) / _FAST_GROWTH) * 20
        + _unit(pl.col("turns_in_epoch") / _LONG_UNCLEANED) * 10
    )


def cadence() -> pl.Expr:
    score = pl.col("cadence_score")
    is_last_chance = (_turns_left < _FEW_TURNS) & (pl.col("noise_tokens") > _WORTH_CLEANING)
    return (
        pl.when((score >= _OVERDUE) | (_noise_ratio > _VERY_NOISY) | is_last_chance)
        .then(pl.lit("overdue"))
        .when((score >= _DUE) | (_noise_ratio > _NOISY))
        .then(pl.lit("due"))
        .when(score.is_not_null())
        .then(pl.lit("clean"))
    )


def budget_risk() -> pl.Expr:
    left = pl.col("budget_left")
    signs = pl.sum_horizontal(_turns_left < _FEW_TURNS, _noise_ratio > _NOISY, left < _LOW_BUDGET)
    return (
        pl.when(left < _SPENT_BUDGET, _turns_left < _FEW_TURNS)
        .then(pl.lit("critical"))
        .when(left.is_not_null())
        .then(band(signs, ((1, "high"), (0, "medium")), "low"))
    )


def avoided_usd(tokens: pl.Expr) -> pl.Expr:
    """At the cache-read price, the least that carrying them to the next compaction would cost."""
    return tokens * _turns_left * pl.col("cached_price") / 1e6


def _unit(value: pl.Expr) -> pl.Expr:
    return value.clip(0, 1)
