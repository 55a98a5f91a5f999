"""The application: it watches the input, and passes each new state to the open screens."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.traceback import Traceback
from textual.app import App
from textual.binding import Binding, BindingType
from textual.message import Message

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.runtime.workers import JobRunner
from ctxrot_pipeline.views.tui.list_screen import ListScreen
from ctxrot_pipeline.views.tui.session_screen import SessionScreen
from ctxrot_pipeline.views.tui.snapshot import Snapshot, take_snapshot
from ctxrot_pipeline.views.watching import POLL_SECONDS, input_stamp

_LONGEST_PAUSE_SECONDS = 5.0


@dataclass
class Refreshed(Message):
    """The input's new state, or why it could not be loaded."""

    content: Snapshot | UsageError | OSError | None


class Browser(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False),
    ]

    def __init__(
        self,
        config: RunConfig,
        snapshot: Snapshot | None,
        stamp: int,
        run_job: JobRunner,
        stop_jobs: Callable[[], None],
    ) -> None:
        """`stamp` is the input's as it was before the snapshot was taken."""
        super().__init__()
        self.animation_level = "none"
        self._config, self._snapshot, self._stamp = config, snapshot, stamp
        self._run_job, self._stop_jobs = run_job, stop_jobs
        self._list = ListScreen(config)
        self._first_action: Callable[[], None] = lambda: None
        self._is_leaving = threading.Event()

    def start_with_session(self, key: str) -> None:
        self._first_action = partial(self._list.open, key)

    def start_with_search(self, words: str) -> None:
        self._first_action = partial(self._list.search_for, words)

    async def on_mount(self) -> None:
        await self.push_screen(self._list)
        self._show(self._snapshot)
        self._first_action()
        self.run_worker(self._follow, thread=True)

    def on_unmount(self) -> None:
        self._is_leaving.set()
        self._stop_jobs()

    def _follow(self) -> None:
        pause = POLL_SECONDS
        while not self._is_leaving.wait(pause):
            started = time.monotonic()
            try:
                if (stamp := self._run_job(partial(input_stamp, self._config))) != self._stamp:
                    self._tell(self._run_job(partial(take_snapshot, self._config)))
                    self._stamp = stamp
            except (UsageError, OSError) as error:
                self._tell(error)
            except Exception:
                # Leaving ends the worker in the middle of its job.
                if not self._is_leaving.is_set():
                    raise
            # Resting as long as it worked leaves time for the agent that is being watched.
            pause = min(max(POLL_SECONDS, time.monotonic() - started), _LONGEST_PAUSE_SECONDS)

    def _tell(self, content: Snapshot | UsageError | OSError | None) -> None:
        if not self._is_leaving.is_set():
            self.post_message(Refreshed(content))

    def on_refreshed(self, news: Refreshed) -> None:
        if isinstance(news.content, Exception):
            self._list.say(f"Not refreshed: {news.content}")
        else:
            self._show(news.content)

    def _show(self, snapshot: Snapshot | None) -> None:
        self._snapshot = snapshot
        self._list.show(snapshot)
        for screen in self.screen_stack:
            if isinstance(screen, SessionScreen) and snapshot:
                screen.follow(snapshot)

    def panic(self, *renderables: object) -> None:
        """Textual's own crash report shows locals, which would hold trace text."""
        super().panic(Traceback())

    def _fatal_error(self) -> None:
        self.panic()
