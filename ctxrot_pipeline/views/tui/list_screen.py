"""The list of sessions, to sort and search, above the feed of calls."""

from typing import ClassVar

import polars as pl
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.tables import tag_pairs
from ctxrot_pipeline.views.terminal.printing import literal
from ctxrot_pipeline.views.tui.columns import SCORE, SESSIONS
from ctxrot_pipeline.views.tui.feed import Feed
from ctxrot_pipeline.views.tui.rows import FrameColumn, Rows
from ctxrot_pipeline.views.tui.session_screen import SessionScreen
from ctxrot_pipeline.views.tui.snapshot import Snapshot

_SEARCHED = (
    *("session_id", "session_key", "agent", "model", "project", "title", "format"),
    *("terminal_state", "flag_reasons", "purpose"),
)


class ListScreen(Screen[None]):
    AUTO_FOCUS = "Rows"
    DEFAULT_CSS = """
    ListScreen #status { max-height: 3; background: $panel; }
    ListScreen #sessions { height: 3fr; }
    ListScreen Input { display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        # With priority, or keys that come right behind it would still reach the list.
        Binding("slash", "search", "Search", priority=True),
        Binding("s", "next_order", "Sort"),
        Binding("r", "reverse", "Reverse"),
        Binding("f", "feed", "Feed"),
        Binding("escape", "clear", show=False),
    ]

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._config = config
        self._snapshot: Snapshot | None = None
        self._order, self._descending = "started_at", True
        self._rows = Rows(SESSIONS, "sessions")
        self._status, self._feed = Static(id="status"), Feed(config)
        self._search = Input(
            placeholder="Id, title, agent, model, project, key=value, purpose or flag", compact=True
        )

    def compose(self) -> ComposeResult:
        yield from (self._status, self._rows, self._feed, self._search, Footer())

    def say(self, text: str) -> None:
        self._status.update(literal(text))

    def show(self, snapshot: Snapshot | None) -> None:
        self._snapshot = snapshot
        has_scores = snapshot is not None and snapshot.sessions["score"].count() > 0
        self._rows.columns = (*SESSIONS, SCORE) if has_scores else SESSIONS
        # At the top, the cursor stays there, so that new sessions come into view.
        row = self._rows.current if self._rows.cursor else None
        self._arrange(row["session_key"] if row else None)

    def open(self, key: str) -> None:
        if self._snapshot and (tables := self._snapshot.session(key)):
            self.app.push_screen(SessionScreen(tables, self._snapshot.stand_ins, self._config))

    def search_for(self, words: str) -> None:
        self._search.display, self._search.value = bool(words), words

    def _arrange(self, keep: str | None = None) -> None:
        if (snapshot := self._snapshot) is None:
            self._rows.show(pl.DataFrame())
            self.say("There are no sessions yet. They will appear as they are recorded.")
            return
        words = self._search.value.lower().split()
        shown = (
            _matching(snapshot.sessions, words)
            .sort(self._order, "session_key", descending=self._descending, nulls_last=True)
            .with_columns(alert="flagged")
        )
        self._rows.marks = {self._order: "▼" if self._descending else "▲"}
        self._rows.empty = "No session matches. Esc clears the search."
        self._rows.show(shown, (keep and shown["session_key"].index_of(keep)) or 0)
        total = counted(snapshot.sessions.height, "session")
        if words:
            total = f"{shown.height:,} of {total}"
        self._status.update(
            literal(
                (total, "bold"),
                f", {shown['flagged'].sum():,} flagged (!). ",
                (snapshot.caveat, "yellow"),
            )
        )

    def _sort_by(self, column: FrameColumn) -> None:
        self._order, self._descending = column.name, column.is_number
        self._arrange()

    def action_next_order(self) -> None:
        columns = [column for column, _ in self._rows.fitting()]
        place = next((n for n, each in enumerate(columns) if each.name == self._order), -1)
        self._sort_by(columns[(place + 1) % len(columns)])

    def action_reverse(self) -> None:
        self._descending = not self._descending
        self._arrange()

    def action_feed(self) -> None:
        self._feed.display = not self._feed.display
        self._rows.focus()

    def on_rows_moved(self) -> None:
        self._feed.show(self._snapshot, self._rows.current)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # In the search box a slash is text, as in a model's name.
        return action != "search" or self.focused is not self._search

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def action_clear(self) -> None:
        self.search_for("")
        self._rows.focus()

    def on_input_changed(self) -> None:
        if self._snapshot:
            self._arrange()

    def on_input_submitted(self) -> None:
        self._search.display = bool(self._search.value)
        self._rows.focus()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.open(event.row["session_key"])

    def on_rows_title_clicked(self, event: Rows.TitleClicked) -> None:
        if event.column.name == self._order:
            self.action_reverse()
        else:
            self._sort_by(event.column)


def _matching(sessions: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Those that have every word. A whole tag, such as version=v1, doesn't find version=v10."""
    if not words:
        return sessions
    pairs = tag_pairs(sessions["tags"]).list.eval(pl.element().str.to_lowercase())
    known, tags = set(pairs.explode().unique()), pl.lit(pairs)
    text = pl.concat_str(*_SEARCHED, tags.list.join(" "), separator=" ", ignore_nulls=True)
    return sessions.filter(
        tags.list.contains(word)
        if word in known
        else text.str.to_lowercase().str.contains(word, literal=True)
        for word in words
    )
