"""What a reader types to see a session outside the report."""

import os
import shlex
from pathlib import Path

import polars as pl

from ctxrot_pipeline.views.fleet.model import Run

# Where a report has no content, it names no folder either.
_PLACEHOLDER = "INPUT"


def input_words(run: Run) -> pl.Expr:
    """For each session, the input that holds it, ready for a shell."""
    if not run.config.shows_text:
        return pl.lit(_PLACEHOLDER)
    roots = sorted(run.summary.inputs, key=len, reverse=True)
    file = pl.col("source_file")
    # A deleted source is found only among the kept copies.
    kept = f" --report {_word(str(run.config.output))}" if run.config.keep else ""
    words = {root: _word(root) + kept for root in roots}
    holders = (pl.when(file.str.starts_with(root)).then(pl.lit(words[root])) for root in roots)
    return pl.coalesce(*holders, pl.lit(_PLACEHOLDER))


def _word(path: str) -> str:
    """From the working folder or from ~, so that a shared report shows no home folder."""
    here, home = (f"{folder}{os.sep}" for folder in (Path.cwd(), Path.home()))
    if f"{path}{os.sep}".startswith(here):
        return shlex.quote(f".{os.sep}{path[len(here) :]}")
    if f"{path}{os.sep}".startswith(home):
        return f"~/{shlex.quote(path[len(home) :] or '.')}"
    return shlex.quote(path)
