"""One session: its growth and figures, spend, findings, threads and steps."""

from typing import ClassVar

import polars as pl
from rich.console import Group
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Footer, Static, TabbedContent, TabPane

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.privacy.stand_ins import StandIns
from ctxrot_pipeline.views.session.spend import spend_by_part
from ctxrot_pipeline.views.session.steps import noted_steps
from ctxrot_pipeline.views.session.view import view_of
from ctxrot_pipeline.views.terminal.growth import growth_chart
from ctxrot_pipeline.views.terminal.printing import literal
from ctxrot_pipeline.views.terminal.session import overview
from ctxrot_pipeline.views.tui import columns
from ctxrot_pipeline.views.tui.rows import Rows
from ctxrot_pipeline.views.tui.snapshot import Snapshot
from ctxrot_pipeline.views.tui.step_screen import StepScreen
from ctxrot_pipeline.views.tui.step_text import StepTexts

_TABS = ("Growth", "Spend", "Findings", "Tree", "Steps")
_NO_STEPS = "This session has no model calls."


class SessionScreen(Screen[None]):
    AUTO_FOCUS = "VerticalScroll"
    DEFAULT_CSS = """
    SessionScreen #title { height: 1; background: $panel; }
    SessionScreen TabbedContent, SessionScreen TabPane { height: 1fr; }
    SessionScreen VerticalScroll { scrollbar-size-vertical: 1; }
    SessionScreen #detail { height: 7; border-top: solid $panel; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "app.pop_screen", "Back"),
        Binding("left", "turn(-1)", show=False, priority=True),
        Binding("right", "turn(1)", "Tabs", key_display="← →", priority=True),
        *(Binding(str(n + 1), f"tab({n})", show=False) for n in range(len(_TABS))),
    ]

    def __init__(self, tables: AnalysedTables, stand_ins: StandIns, config: RunConfig) -> None:
        super().__init__()
        self._tables, self._config = tables, config
        self._texts = StepTexts(tables, stand_ins, config)
        self._title, self._growth, self._detail = Static(id="title"), Static(), Static()
        self._spend = Rows(columns.SPEND, "spend", "No tokens are known.", opens=False)
        self._findings = Rows(columns.FINDINGS, "findings", "Nothing was found.")
        self._threads = Rows(
            columns.THREADS, "threads", "This session has no sub-agent or sub-query."
        )
        self._steps = Rows(columns.STEPS, "steps", _NO_STEPS)
        self._panes: tuple[list[Widget], ...] = (
            [VerticalScroll(self._growth)],
            [self._spend],
            [self._findings, VerticalScroll(self._detail, id="detail")],
            [self._threads],
            [self._steps],
        )

    def compose(self) -> ComposeResult:
        yield self._title
        with TabbedContent():
            for number, (title, widgets) in enumerate(zip(_TABS, self._panes, strict=True)):
                yield TabPane(f"{number + 1} {title}", *widgets, id=f"pane-{number}")
        yield Footer()

    def on_mount(self) -> None:
        self._fill()

    def on_resize(self) -> None:
        if self.is_mounted:
            self._draw_growth()

    def follow(self, snapshot: Snapshot) -> None:
        """A session that has left the input stays as it was last seen."""
        tables = snapshot.session(self._tables.sessions["session_key"][0])
        if tables and not all(
            map(pl.DataFrame.equals, vars(tables).values(), vars(self._tables).values())
        ):
            self._tables = tables
            self._texts.follow(tables, snapshot.stand_ins)
            self._fill()

    def _fill(self) -> None:
        view = self._view = view_of(self._tables, self._config)
        self._title.update(literal((f"Session {view.id}  ", "bold"), view.title or ""))
        self._spend.show(spend_by_part(self._tables.spend))
        findings = [
            vars(each) | {"step": each.first, "alert": each.is_episode} for each in view.findings
        ]
        self._findings.show(pl.DataFrame(findings))
        threads = [
            {"label": each.branch + each.name, "step": each.first_step, "about": each.about}
            for each in view.threads
        ]
        self._threads.show(pl.DataFrame(threads))
        # On the last step, the cursor moves on with the session.
        is_at_end = 0 < self._steps.cursor == self._steps.frame.height - 1
        steps = noted_steps(self._tables, self._config.thresholds)
        steps = steps.with_columns(alert=pl.col("repeats") | pl.col("failed"))
        self._steps.show(steps, steps.height - 1 if is_at_end else None)
        self._draw_growth()

    def _draw_growth(self) -> None:
        chart = growth_chart(self._steps.frame, self.app.size.width - 1)
        chart = chart or literal(("A chart of growth needs two steps of known size.", "dim"))
        self._growth.update(Group(chart, "", overview(self._view, self._tables)))

    def action_tab(self, number: int) -> None:
        # Otherwise the focus would bring the old pane back to the front.
        self.set_focus(None)
        self.query_one(TabbedContent).active = f"pane-{number}"

    def action_turn(self, by: int) -> None:
        self.action_tab((self._active() + by) % len(_TABS))

    def _active(self) -> int:
        return int(self.query_one(TabbedContent).active.removeprefix("pane-"))

    def on_tabbed_content_tab_activated(self) -> None:
        self.set_focus(self._panes[self._active()][0])

    def on_rows_moved(self) -> None:
        row = self._findings.current
        lines = [row["evidence"], (row["remedy"] or "", "cyan")] if row else []
        self._detail.update(Group(*map(literal, lines)))

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        if step := event.row.get("step"):
            self.app.push_screen(StepScreen(self._texts, step))
