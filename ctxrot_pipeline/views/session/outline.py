"""What the choice of excerpts needs to know of each step. It all comes from the tables."""

import polars as pl

from ctxrot_pipeline.core.tables import STEP_KEY, THREAD_KEY, AnalysedTables, collected, joined


def with_what_was_heard(steps: pl.DataFrame, tables: AnalysedTables) -> pl.DataFrame:
    """`said` has the hashes of a person's messages or, in a program's first step, of its inputs."""
    is_a_persons = pl.col("is_turn") | pl.col("interrupts")
    is_input = ~pl.col("is_turn").any().over(THREAD_KEY) & (
        pl.col("entered_step") == pl.col("entered_step").min().over(THREAD_KEY)
    )
    heard = (
        tables.messages.lazy()
        .filter((pl.col("part") == "user") | pl.col("is_turn"))
        .filter(is_a_persons | is_input)
        .group_by("session_key", step="entered_step")
        .agg(
            turn=pl.col("is_turn").any(),
            interrupted=pl.col("interrupts").any(),
            # The harness's note of an interruption is quoted only where the user added nothing.
            said=pl.col("hash").filter(~pl.col("interrupts") | ~pl.col("is_turn").any()),
        )
    )
    return joined(steps, collected(heard), STEP_KEY)


def outlines(tables: AnalysedTables) -> pl.DataFrame:
    """A step `speaks` if the agent says in it that it is done, was wrong or is blocked."""
    steps = tables.steps.select(
        *(*STEP_KEY, "thread", "action_hash", "failed"),
        speaks=pl.any_horizontal("says_done", "concedes", "says_blocked"),
    )
    failures = tables.tool_calls.filter("failed").group_by(STEP_KEY).agg(failed_calls="call")
    return (
        joined(with_what_was_heard(steps, tables), failures, STEP_KEY)
        .with_columns(pl.col("failed_calls").fill_null([]))
        .sort(STEP_KEY)
    )
