"""The one order of sessions, for the report, the digest and the deep analysis."""

import polars as pl

_WORSE = ("flagged", "rot_score", "peak_context_tokens", "session_key")


def worst_first(sessions: pl.DataFrame) -> pl.DataFrame:
    return sessions[ranking(sessions)]


def ranking(sessions: pl.DataFrame) -> pl.Series:
    """Their rows, the worst first."""
    return sessions.select(pl.arg_sort_by(_WORSE, descending=True, nulls_last=True)).to_series()
