"""Charts and their script, remembered, since loading Altair and Vega takes seconds."""

import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import polars as pl

from ctxrot_pipeline.report.model import Run
from ctxrot_pipeline.workspace import user_cache, write_atomically


def drawn(run: Run, chart: str, *arguments: pl.DataFrame | bool) -> Any:
    """What the function of that name in charts.py returns."""

    def draw() -> Any:
        return getattr(import_module("ctxrot_pipeline.report.charts"), chart)(*arguments)

    # Sums of floats differ in their last digits from run to run.
    rounded = pl.col(pl.Float64).round_sig_figs(6)
    data = [
        each.with_columns(rounded).rows() if isinstance(each, pl.DataFrame) else each
        for each in arguments
    ]
    return run.memo.remembered((chart, data), draw)


def chart_library() -> str:
    """Vega, to go inside the page."""
    path = user_cache() / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError, ValueError):
        return path.read_text("utf-8")
    import vl_convert

    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    script = script.replace("</script", "<\\/script").replace("<!--", "\\x3c!--")
    with suppress(OSError):
        write_atomically(path, script.encode())
    return script


@cache
def warm_up() -> None:
    """Start Vega in the background, on the core that a small run leaves idle."""

    def draw_nothing() -> None:
        # Whatever goes wrong here will go wrong again where it can be reported.
        with suppress(Exception):
            import vl_convert

            vl_convert.vegalite_to_svg({"mark": "text"}, allowed_base_urls=[])
            import_module("ctxrot_pipeline.report.charts").session_chart()
            chart_library()

    threading.Thread(target=draw_nothing).start()
