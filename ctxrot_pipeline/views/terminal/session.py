"""Drawing a measured session in the terminal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import REPETITION_SCORES, AnalysedTables
from ctxrot_pipeline.traces.model import MAIN_THREAD
from ctxrot_pipeline.views.numbers import dollars, percent, score, whole
from ctxrot_pipeline.views.terminal.following import Update
from ctxrot_pipeline.views.terminal.health import findings_list, health_figures
from ctxrot_pipeline.views.terminal.printing import literal, plain_table

Row = dict[str, Any]

_UNKNOWN = "n/a"
_ALERT = "bold red"
_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 6
_AXIS_WIDTH = 11
_NARROW = 76
# What a line of the feed needs for the output, the cost and a tool, beside the session's id.
_FEED_WIDTH = 100


def analysis(
    tables: AnalysedTables, thresholds: Thresholds, width: int
) -> Iterator[RenderableType]:
    steps = _marked(tables.steps.to_dicts(), thresholds)
    tools = tools_by_step(tables.tool_calls.to_dicts())
    yield overview(tables)
    if not tables.findings.is_empty():
        yield _titled("Findings", findings_list(tables.findings))
    if chart := growth(tables.steps, thresholds, width):
        yield chart
    if steps:
        yield _titled("Steps", _step_table(steps, tools, width))
    if not tables.tools.is_empty():
        yield _titled("Tool impact", _tool_table(tables.tools))
    if any(step["thread"] != MAIN_THREAD for step in steps):
        yield _titled("Call tree", _call_tree(steps, tools))


def overview(tables: AnalysedTables) -> RenderableType:
    session = tables.sessions.row(0, named=True)
    estimated = session["estimated_calls"] > 0
    fill = percent(session["peak_window_fill"])
    peak = whole(session["peak_context_tokens"], estimated)
    efficiency = (session["initial_efficiency"], session["final_efficiency"])
    figures = {
        "Model": session["model"],
        "Started": session["started_at"] and f"{session['started_at']:%Y-%m-%d %H:%M:%S} UTC",
        "State": _state(session),
        "Calls": f"{session['steps']:,} to models, {tables.tool_calls.height:,} to tools",
        "Context tokens": whole(session["context_tokens"], estimated),
        "Output tokens": whole(session["output_tokens"], estimated),
        "Cache hit rate": percent(session["cache_hit_rate"]),
        "Peak context": f"{peak} ({fill} of the window)" if fill else peak,
        "Efficiency": None
        if None in efficiency
        else "{:.4f} at first, {:.4f} at last".format(*efficiency),
        "Compactions": whole(session["compactions"]),
        "Cost": dollars(session["cost_usd"], session["unpriced_calls"], session["cost_estimated"]),
        **health_figures(session),
    }
    grid = Table.grid(padding=(0, 2))
    for label, value in figures.items():
        grid.add_row(literal((label, "dim")), literal(value or _UNKNOWN))
    legend = [literal(("~ marks counts that are estimated from text.", "dim"))] if estimated else []
    return Group(_heading(session), _verdict(session), "", grid, *legend)


def growth(steps: pl.DataFrame, thresholds: Thresholds, width: int) -> RenderableType | None:
    """None unless the main thread has two steps of known size."""
    sized = steps.filter(thread=MAIN_THREAD).drop_nulls("context_tokens")
    if sized.height < 2 or not sized["context_tokens"].max():
        return None
    marked = _marked(sized.to_dicts(), thresholds)
    return _titled("Context growth", _growth_chart(marked, width - _AXIS_WIDTH - 1))


def tools_by_step(calls: list[Row]) -> dict[int | None, list[str]]:
    tools: dict[int | None, list[str]] = defaultdict(list)
    for call in calls:
        tools[call["step"]].append(f"{call['tool_name']}{' (failed)' * bool(call['error'])}")
    return tools


def step_cost(step: Row) -> str | None:
    source = step["cost_source"]
    return dollars(step["cost_usd"], source == "unpriced", source == "estimated")


def feed(update: Update, thresholds: Thresholds, width: int, may_fold: bool) -> Iterator[Text]:
    """With `may_fold`, a call takes two lines where one would not fit."""
    session = update.session
    gap, unit = ("  ", " tokens") if width >= _NARROW else (" ", "")
    name = session["session_id"] if width >= _NARROW else session["session_id"][:6]
    prefix = (name + gap, "cyan")
    if update.is_first:
        yield _heading(session)
    tools = tools_by_step(update.tool_calls)
    for number in sorted(filter(None, tools.keys() - {step["step"] for step in update.steps})):
        yield literal(prefix, f"step {number:>3}{gap}used {', '.join(tools[number])}")
    for step in _marked(update.steps, thresholds):
        fill = percent(step["window_fill"])
        line = literal(
            prefix,
            f"step {step['step']:>3}{gap}",
            f"{whole(step['context_tokens'], step['context_estimated']) or _UNKNOWN:>8}{unit}{gap}",
            f"window {fill or _UNKNOWN:>4}{gap}",
            f"overlap {score(step['ngram_jaccard']) or _UNKNOWN:>4}",
            ("  repeats" * step["repeats"] + "  failed" * step["failed"], _ALERT),
            ("" if step["thread"] == MAIN_THREAD else f"  {step['thread']}", "dim"),
        )
        more = literal(
            f"{gap}output {whole(step['output_tokens'], step['output_estimated']) or _UNKNOWN:>5}",
            f"{gap}{step_cost(step) or _UNKNOWN:>9}",
            f"{gap}{', '.join(tools[step['step']])}".rstrip(),
        )
        if may_fold and width < len(name) + _FEED_WIDTH:
            yield from (line, literal(" " * len(name)) + more)
        else:
            yield line + more
    if update.has_ended:
        yield literal(prefix, (f"{_state(session)}. ", "bold")) + _verdict(session)


def _heading(session: Row) -> Text:
    agent = f" ({session['agent']})" if session["agent"] else ""
    return literal((f"Session {session['session_id']}", "bold"), agent)


def _state(session: Row) -> str | None:
    state: str | None = session["terminal_state"]
    if state is None and session["format"].startswith("ctxrot"):
        return "unfinished"
    return f"{state}, out of iterations" if session["out_of_iterations"] else state


def _verdict(session: Row) -> Text:
    highest = score(session["max_repetition"])
    if highest is None:
        needs_content = session["format"].startswith("ctxrot") and session["context_tokens"]
        cause = (
            "record with store_content=True" if needs_content else "there is no reply to compare"
        )
        return literal((f"Repetition is not available: {cause}.", "yellow"))
    if session["onset_iteration"] is None:
        return literal((f"No repetition (highest overlap {highest}).", "green"))
    repeating = counted(session["repeating_steps"], "repeating step")
    onset = f"Repetition from step {session['onset_iteration']}"
    return literal((f"{onset}: {repeating}, highest overlap {highest}.", _ALERT))


def _marked(steps: list[Row], thresholds: Thresholds) -> list[Row]:
    return [
        step | {"repeats": (step["ngram_jaccard"] or 0) > thresholds.repetition} for step in steps
    ]


def _titled(title: str, body: RenderableType) -> Group:
    return Group("", literal((title, "bold")), body)


def _step_table(steps: list[Row], tools: dict[int | None, list[str]], width: int) -> Table:
    titles = ("Step", "Context", "Output", "Ratio", "Overlap", "Similar", "Cumul.", "Notes")
    shown = [width >= _NARROW or title not in ("Output", "Ratio") for title in titles]
    table = plain_table(*compress(titles, shown), left=("Notes",))
    table.caption_justify = "left"
    table.caption = (
        "Ratio: output over context. Overlap (ngram_jaccard) and Similar (sequence_similarity): "
        "with the step before. Cumul.: the highest overlap with any earlier step."
    )
    for step in steps:
        notes = ["repeats"] * step["repeats"] + ["failed"] * step["failed"]
        notes += ["cached"] * step["cache_hit"] + [step["thread"]] * (step["thread"] != MAIN_THREAD)
        cells = (
            str(step["step"]),
            whole(step["context_tokens"], step["context_estimated"]),
            whole(step["output_tokens"], step["output_estimated"]),
            None if step["efficiency_ratio"] is None else f"{step['efficiency_ratio']:.4f}",
            *(score(step[n]) for n in REPETITION_SCORES),
            ", ".join([*notes, *tools[step["step"]]]),
        )
        row = (literal(_UNKNOWN if cell is None else cell) for cell in compress(cells, shown))
        table.add_row(*row, style=_ALERT if step["repeats"] else None)
    return table


def _tool_table(tools: pl.DataFrame) -> Table:
    table = plain_table(
        "Tool", "Calls", "Errors", "Result tokens", "Share of growth", left=("Tool",)
    )
    for tool in tools.sort("output_tokens", descending=True, nulls_last=True).to_dicts():
        counts = (whole(tool[name]) for name in ("calls", "errors", "output_tokens"))
        cells = (tool["tool_name"], *counts, percent(tool["growth_share"]))
        table.add_row(*(literal(cell or _UNKNOWN) for cell in cells))
    return table


def _growth_chart(steps: list[Row], width: int) -> Text:
    """A column a step, or a group of steps; those that repeat are marked beneath."""
    size = -(-len(steps) // max(width, 10))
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


def _call_tree(steps: list[Row], tools: dict[int | None, list[str]]) -> Tree:
    root = Tree("", hide_root=True)
    nodes: dict[int, Tree] = {}
    for step in steps:
        tokens = whole(step["context_tokens"], step["context_estimated"]) or _UNKNOWN
        thread = "" if step["thread"] == MAIN_THREAD else f" {step['thread']}"
        called = f"  {', '.join(tools[step['step']])}" if tools[step["step"]] else ""
        label = literal(f"step {step['step']}{thread}", (f"  {tokens} tokens{called}", "dim"))
        nodes[step["step"]] = nodes.get(step["parent_step"], root).add(label)
    return root
