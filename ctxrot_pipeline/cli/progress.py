"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ctxrot_pipeline.executors import ProgressListener

_ACTIVITIES = {
    "discover": "Finding traces",
    "tokenizer": "Loading the tokenizer",
    "read": "Reading and measuring",
    "reconcile": "Reconciling and pricing",
    "summarise": "Adding up",
    "report": "Drawing the report",
    "publish": "Publishing",
}


@contextmanager
def show_progress() -> Iterator[ProgressListener]:
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            batches = f" ({done} of {total} batches)" if total > 1 else ""
            # Never quite full: a finished bar would stop its clock and its spinner.
            description = _ACTIVITIES.get(stage, stage) + batches
            bar.update(task, description=description, completed=done, total=total + 0.01)

        yield update
