"""A session's context, step by step, as a chart of block characters."""

import math

import polars as pl
from rich.console import RenderableType
from rich.text import Text

from ctxrot_pipeline.core.tables import Row
from ctxrot_pipeline.traces.model import MAIN_THREAD
from ctxrot_pipeline.views.terminal.printing import titled

_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 6
_AXIS_WIDTH = 11


def growth_chart(steps: pl.DataFrame, width: int) -> RenderableType | None:
    """Draws what `noted_steps` gives. None unless the main thread has two steps of known size."""
    sized = steps.filter(thread=MAIN_THREAD).drop_nulls("context_tokens")
    if sized.height < 2 or not sized["context_tokens"].max():
        return None
    rows = sized.select("step", "context_tokens", "repeats").to_dicts()
    return titled("Context growth", _columns(rows, width - _AXIS_WIDTH - 1))


def _columns(steps: list[Row], width: int) -> Text:
    """A column a step, or a group of steps; those that repeat are marked beneath."""
    size = math.ceil(len(steps) / max(width, 10))
    groups = [steps[start : start + size] for start in range(0, len(steps), size)]
    thickness = max(1, min(4, width // len(groups)))
    heights = [max(step["context_tokens"] for step in group) for group in groups]
    repeats = [any(step["repeats"] for step in group) for group in groups]
    chart, top, eighths = Text(no_wrap=True), max(heights), len(_BLOCKS) - 1
    for row in reversed(range(_CHART_ROWS)):
        label = f"{top:,}" if row == _CHART_ROWS - 1 else "0" if row == 0 else ""
        chart.append(f"{label:>{_AXIS_WIDTH - 2}} │", "dim")
        for height, is_repeat in zip(heights, repeats, strict=True):
            level = round(height / top * _CHART_ROWS * eighths) - row * eighths
            block = _BLOCKS[min(max(level, 0), eighths)]
            chart.append(block * thickness, "red" if is_repeat else "blue")
        chart.append("\n")
    marks = "".join(("^" if is_repeat else " ") * thickness for is_repeat in repeats)
    if any(repeats):
        chart.append(f"{'repeats':>{_AXIS_WIDTH - 2}}  {marks}\n", "red")
    return chart.append(f"{'':{_AXIS_WIDTH}}steps {steps[0]['step']} to {steps[-1]['step']}", "dim")
