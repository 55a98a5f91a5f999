"""The report's charts, drawn by Altair and rendered to SVG. No trace text goes into them."""

from typing import Any

import altair as alt
import polars as pl
import vl_convert

# Okabe and Ito's blue and vermilion, and a grey, all legible on light and dark pages.
_LINE, _ALERT, _INK = "#2b8cc4", "#d55e00", "#7a8089"
_STEP_AXIS = alt.Axis(title="Step", tickMinStep=1, tickCount=8, format="d", grid=False)
_TOKEN_AXIS = alt.Axis(title="Context tokens", format="~s", tickCount=4)


def growth_band(bands: pl.DataFrame) -> str:
    """`bands` has `step`, `low`, `median` and `high`."""
    base = alt.Chart(_data(bands)).encode(x=_step_channel())
    band = base.mark_area(color=_LINE, opacity=0.2).encode(
        y=alt.Y("low:Q", axis=_TOKEN_AXIS), y2="high:Q"
    )
    median = base.mark_line(color=_LINE, point=bands.height == 1).encode(y="median:Q")
    return _svg(alt.layer(band, median), width=880, height=220)


def rot_curve(points: pl.DataFrame) -> str:
    """`points` has `context_tokens`, `low`, `rate` and `high`."""
    base = alt.Chart(_data(points)).encode(x=alt.X("context_tokens:Q", axis=_TOKEN_AXIS))
    rate_axis = alt.Axis(title="Steps that fail or repeat", format=".0%", tickCount=4)
    band = base.mark_area(color=_ALERT, opacity=0.2).encode(
        y=alt.Y("low:Q", axis=rate_axis), y2="high:Q"
    )
    line = base.mark_line(color=_ALERT, point={"color": _ALERT}).encode(y="rate:Q")
    return _svg(alt.layer(band, line), width=880, height=220)


def session_growth(steps: pl.DataFrame) -> str:
    """`steps` has `step`, `context_tokens` and `repeats`."""
    base = alt.Chart(_data(steps)).encode(
        x=_step_channel(), y=alt.Y("context_tokens:Q", axis=_TOKEN_AXIS)
    )
    line = base.mark_line(color=_LINE, point=steps.height == 1)
    repeats = base.transform_filter("datum.repeats").mark_point(
        color=_ALERT, filled=True, opacity=1, size=28
    )
    return _svg(alt.layer(line, repeats), width=280, height=120)


def _step_channel() -> alt.X:
    return alt.X("step:Q", axis=_STEP_AXIS, scale=alt.Scale(zero=False, nice=False))


def _data(table: pl.DataFrame) -> dict[str, Any]:
    return {"values": table.to_dicts()}


def _svg(chart: Any, width: int, height: int) -> str:
    styled = (
        chart.properties(width=width, height=height, background="transparent")
        .configure_view(stroke=None)
        .configure_axis(
            labelColor=_INK,
            titleColor=_INK,
            domainColor=_INK,
            tickColor=_INK,
            gridColor=_INK,
            gridOpacity=0.2,
            titleFontWeight="normal",
        )
    )
    return vl_convert.vegalite_to_svg(styled.to_dict(validate=False), allowed_base_urls=[])
