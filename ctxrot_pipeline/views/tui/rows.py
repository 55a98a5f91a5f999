"""A table that formats only the rows in view. Textual's own measures every cell beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ctxrot_pipeline.core.display import printable
from ctxrot_pipeline.core.tables import Row


@dataclass(frozen=True)
class FrameColumn:
    title: str
    # The frame's column that it shows, and is sorted by.
    name: str
    # Columns of width 0 share the room that is left.
    width: int
    text: Callable[[Row], str | None] | None = None
    is_number: bool = True
    # The narrowest table that has room for it.
    from_width: int = 0

    def cell(self, row: Row) -> str:
        value = self.text(row) if self.text else row[self.name]
        return "n/a" if value is None else printable(str(value))


class Rows(ScrollView, can_focus=True):
    """A row is drawn in red if its `alert` is true."""

    DEFAULT_CSS = "Rows { height: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Open"),
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "jump(0)", show=False),
        Binding("end,G", "jump(1)", show=False),
    ]

    @dataclass
    class Chosen(Message):
        row: Row

    @dataclass
    class TitleClicked(Message):
        column: FrameColumn

    class Moved(Message):
        pass

    def __init__(
        self, columns: Sequence[FrameColumn], id: str, empty: str = "", opens: bool = True
    ) -> None:
        super().__init__(id=id)
        self.columns, self.empty, self._opens = columns, empty, opens
        self.frame, self.cursor = pl.DataFrame(), 0
        # A sign for a column's title, by the column's name.
        self.marks: dict[str, str] = {}

    @property
    def current(self) -> Row | None:
        return self.frame.row(self.cursor, named=True) if self.frame.height else None

    def show(self, frame: pl.DataFrame, cursor: int | None = None) -> None:
        self.frame, cursor = frame, self.cursor if cursor is None else cursor
        self.virtual_size = Size(0, frame.height + 1)
        # The row under the cursor keeps its place on the screen.
        self._scroll(self.scroll_offset.y + cursor - self.cursor)
        self._go_to(cursor, into_view=cursor != self.cursor)

    def fitting(self) -> list[tuple[FrameColumn, int]]:
        room = self.scrollable_content_region.width
        columns = [each for each in self.columns if each.from_width <= self.size.width]
        spare = room - sum(each.width + 1 for each in columns)
        share = max(spare // max(sum(not each.width for each in columns), 1), 6)
        return [(each, each.width or share) for each in columns]

    def render_line(self, y: int) -> Strip:
        index, style = self.scroll_offset.y + y - 1, self.rich_style
        if y == 0:
            text = self._line(lambda each: self.marks.get(each.name, "") + each.title)
            style += Style(bold=True, underline=True)
        elif index < self.frame.height:
            row = self.frame.row(index, named=True)
            text = self._line(lambda each: each.cell(row))
            style += Style(color="red" if row.get("alert") else None, reverse=index == self.cursor)
        else:
            text = self.empty if index == 0 else ""
        return Strip([Segment(set_cell_size(text, self.size.width), style)])

    def _line(self, text_of: Callable[[FrameColumn], str]) -> str:
        cells = []
        for column, width in self.fitting():
            text = text_of(column)
            if (spare := width - cell_len(text)) < 0:
                cells.append(set_cell_size(text, width - 1) + "…")
            else:
                cells.append(" " * spare + text if column.is_number else text + " " * spare)
        return " ".join(cells)

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            edge = 0
            for column, width in self.fitting():
                if event.x < (edge := edge + width + 1):
                    self.post_message(self.TitleClicked(column))
                    return
        elif (index := self.scroll_offset.y + event.y - 1) < self.frame.height:
            self._go_to(index)
            if event.chain == 2:
                self.action_choose()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "choose" or self._opens

    def action_choose(self) -> None:
        if row := self.current:
            self.post_message(self.Chosen(row))

    def action_move(self, rows: int) -> None:
        self._go_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - 1))

    def action_jump(self, share: int) -> None:
        self._go_to(share * self.frame.height)

    def _go_to(self, index: int, into_view: bool = True) -> None:
        self.cursor = max(min(index, self.frame.height - 1), 0)
        if into_view:
            lowest = self.cursor - max(self.size.height - 2, 0)
            self._scroll(min(max(self.scroll_offset.y, lowest), self.cursor))
        self.refresh()
        self.post_message(self.Moved())

    def _scroll(self, top: int) -> None:
        self.scroll_to(y=top, animate=False, force=True, immediate=True)
