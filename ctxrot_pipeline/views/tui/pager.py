"""Long text, of which only the lines in view are drawn."""

import re
from collections.abc import Iterable
from typing import ClassVar

from rich.cells import chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ctxrot_pipeline.core.display import printable, printable_lines

# A line's text, and whether it is a heading.
ScreenLine = tuple[str, bool]

_HEADING = Style(bold=True, color="cyan")


def wrapped(passages: Iterable[tuple[str, str]], width: int) -> list[ScreenLine]:
    """A pattern breaks the lines, since textwrap takes seconds for a whole context."""
    width = max(width, 2)
    fitting = re.compile(f".{{1,{width}}}$|.{{1,{width - 1}}} |.{{{width}}}|^$", re.MULTILINE)
    lines: list[ScreenLine] = []
    for heading, body in passages:
        text = printable_lines(body.replace("\r\n", "\n").strip("\n"))
        for part, is_heading in ((printable(heading), True), (text, False)):
            for line in fitting.findall(part):
                pieces = [line] if line.isascii() else chop_cells(line, width)
                lines += ((piece, is_heading) for piece in pieces)
        lines.append(("", False))
    return lines


class Pager(ScrollView, can_focus=True):
    DEFAULT_CSS = "Pager { height: 1fr; overflow: hidden scroll; scrollbar-size-vertical: 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("space", "page_down", show=False),
        Binding("g", "scroll_home", show=False),
        Binding("G", "scroll_end", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[ScreenLine] = []

    def show(self, lines: list[ScreenLine]) -> None:
        self.lines, self.virtual_size = lines, Size(0, len(lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        text, is_heading = self.lines[index] if index < len(self.lines) else ("", False)
        style = self.rich_style + _HEADING if is_heading else self.rich_style
        return Strip([Segment(set_cell_size(text, self.size.width), style)])
