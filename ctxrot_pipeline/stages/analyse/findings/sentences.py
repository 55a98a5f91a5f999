"""Writing a finding's evidence as a person would."""

from collections.abc import Callable, Sequence

import polars as pl

from ctxrot_pipeline.core.tables import Row

_TIMES = {1: "once", 2: "twice", 3: "three times", 4: "four times", 5: "five times"}
_STEPS_NAMED = 4


def with_evidence(findings: pl.DataFrame, sentence: Callable[[Row], str]) -> pl.DataFrame:
    """Writes the evidence row by row, so it suits only the kinds that have few findings."""
    written = pl.Series(list(map(sentence, findings.iter_rows(named=True))), dtype=pl.String)
    return findings.with_columns(evidence=written)


def times(count: int) -> str:
    return _TIMES.get(count, f"{count:,} times")


def at_steps(steps: Sequence[int]) -> str:
    """Such as "at steps 4, 9 and 12"."""
    *others, last = sorted(set(steps))
    if not others:
        return f"at step {last}"
    if len(others) >= _STEPS_NAMED:
        return f"between steps {others[0]} and {last}"
    return f"at steps {', '.join(map(str, others))} and {last}"
