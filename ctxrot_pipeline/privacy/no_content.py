"""What --no-content leaves out."""

import re

import polars as pl

from ctxrot_pipeline.privacy.redaction import REDACTED

# To the end, since a path may have spaces in it.
_FROM_A_PATH = re.compile(r"""(?<![^\s=:"'(/])(?<!:/)(?:~?/[^/\s]++/|[A-Za-z]:\\)(?s:.*)""")
_TRACE_TEXT = {
    "sessions": ("working_directory", "title"),
    "findings": ("path",),
    "tool_calls": ("program",),
    "messages": ("item",),
    "file_accesses": ("path",),
    "diagnoses": ("report", "summary", "causes", "recommendations", "quotes", "unverified_quotes"),
}
# Of the records in these columns of `diagnoses`, the steps and the kinds stay.
_MODELS_WORDS = {"episodes": ("cause", "quote", "change"), "verdicts": ("why",)}


def without_content(name: str, table: pl.LazyFrame) -> pl.LazyFrame:
    """Files, projects and the like get their numbers from `StandIns`."""
    if name == "problems":
        return table.with_columns(message=pl.lit("Left out, since it may quote the trace."))
    if name == "diagnoses":
        table = table.with_columns(reason=pl.when(pl.col("status") != "failed").then("reason"))
        for column, words in _MODELS_WORDS.items():
            blanks = (pl.lit(None, pl.String).alias(each) for each in words)
            table = table.with_columns(
                pl.col(column).list.eval(pl.element().struct.with_fields(*blanks))
            )
    types = table.collect_schema()
    return table.with_columns(
        pl.lit(None, types[each]).alias(each) for each in _TRACE_TEXT.get(name, ()) if each in types
    )


def numbered_inputs(count: int) -> list[str]:
    return [f"input {number}" for number in range(1, count + 1)]


def without_paths(text: str) -> str:
    return _FROM_A_PATH.sub(REDACTED, text)
