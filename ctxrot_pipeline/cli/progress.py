"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_ACTIVITIES = {
    "wait": "Waiting for another command on this input",
    "cut": "Finding the calls in the window",
    "screen": "Publishing",
    "discover": "Finding traces",
    "tokenizer": "Loading the tokenizer",
    "read": "Reading and measuring",
    "plan-read": "Checking the cache",
    "group": "Matching records",
    "plan-analyse": "Checking the cache",
    "analyse": "Pricing and finding waste",
    "plan-replay": "Checking the cache",
    "assemble": "Writing the tables",
    "replay": "Replaying policies",
    "deep": "Diagnosing sessions",
    "reuse": "Checking the cache",
    "summarise": "Adding up",
    "follow-up": "Checking the earlier advice",
    "advise": "Working out the advice",
    "judge": "Comparing with earlier runs",
    "report": "Drawing the report",
    "pages": "Drawing the report",
    "keep": "Keeping copies",
    "publish": "Publishing",
    "upload": "Uploading",
}


class ProgressBar:
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Starting", total=None)

    def update(self, stage: str, done: int, total: int) -> None:
        batches = f" ({done} of {total} batches)" if total > 1 else ""
        # Never quite full: a finished bar would stop its clock and its spinner.
        description = _ACTIVITIES.get(stage, stage) + batches
        self._bar.update(self._task, description=description, completed=done, total=total + 0.01)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._bar.stop()
        yield
        self._bar.start()


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[ProgressBar]:
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=quiet or not console.is_terminal
    ) as bar:
        yield ProgressBar(bar)
