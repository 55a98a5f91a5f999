"""The application: it watches the input, and passes each new state to the open screens."""

import threading
import time
from dataclasses import dataclass
from typing import ClassVar

from rich.traceback import Traceback
from textual.app import App
from textual.binding import Binding, BindingType
from textual.message import Message

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.unpacking import path_text
from ctxrot_pipeline.views.tui.list_screen import ListScreen
from ctxrot_pipeline.views.tui.loading import Loaded, Loader
from ctxrot_pipeline.views.tui.session_screen import SessionScreen

_POLL_SECONDS = 0.5


@dataclass
class News(Message):
    """What was loaded, how far loading has come, or why it failed."""

    content: Loaded | str | UsageError | OSError


class Browser(App[str]):
    """Its result is a sentence if it could not start, and otherwise None."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False),
    ]

    def __init__(self, loader: Loader, wanted: str | None = None) -> None:
        super().__init__()
        self.animation_level = "none"
        self._loader, self._wanted = loader, wanted
        self._list = ListScreen(loader.config)
        self._has_loaded = False
        self._is_leaving = threading.Event()

    async def on_mount(self) -> None:
        await self.push_screen(self._list)
        self.run_worker(self._follow, thread=True)

    def on_unmount(self) -> None:
        self._is_leaving.set()
        self._loader.background.close()

    def _follow(self) -> None:
        pause = 0.0
        while not self._is_leaving.wait(pause):
            started = time.monotonic()
            try:
                if loaded := self._loader.load_if_changed(self._tell):
                    self._tell(loaded)
            except (UsageError, OSError) as error:
                self._tell(error)
            except Exception:
                # Leaving ends the workers in the middle of their jobs.
                if not self._is_leaving.is_set():
                    raise
            # Resting as long as it worked leaves time for the agent that is being watched.
            pause = min(max(_POLL_SECONDS, time.monotonic() - started), 10 * _POLL_SECONDS)

    def _tell(self, content: Loaded | str | UsageError | OSError) -> None:
        if not self._is_leaving.is_set():
            self.post_message(News(content))

    def on_news(self, news: News) -> None:
        if isinstance(news.content, Loaded):
            self._show(news.content)
        elif isinstance(news.content, str):
            if not self._has_loaded:
                self._list.say(news.content)
        elif self._has_loaded:
            self._list.say(f"Not refreshed: {news.content}")
        else:
            self.exit(str(news.content))

    def _show(self, loaded: Loaded) -> None:
        self._list.show(loaded)
        for screen in self.screen_stack:
            if isinstance(screen, SessionScreen) and loaded.fleet:
                screen.follow(loaded.fleet)
        if self._wanted and not self._has_loaded:
            keys = loaded.fleet.keys_for(self._wanted) if loaded.fleet else []
            if len(keys) == 1:
                self._list.open(keys[0])
            elif keys:
                self._list.search_for(self._wanted)
            else:
                where = ", ".join(map(path_text, self._loader.config.inputs))
                self.exit(f"No session in {where} has an id that starts with {self._wanted!r}.")
        self._has_loaded = True

    def panic(self, *renderables: object) -> None:
        """Textual's own crash report shows locals, which would hold trace text."""
        super().panic(Traceback())

    def _fatal_error(self) -> None:
        self.panic()
