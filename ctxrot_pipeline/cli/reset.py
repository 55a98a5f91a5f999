"""`ctxrot-pipeline reset`."""

import sys
from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import DbOption
from ctxrot_pipeline.config import DEFAULT_STORE, RunConfig
from ctxrot_pipeline.core.display import counted, printable
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import say


@with_settings("cache")
def reset(
    config: RunConfig,
    db: DbOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")] = False,
) -> None:
    """Delete every session in a store."""
    from ctxrot_pipeline.recorder.store import CtxRotStore
    from ctxrot_pipeline.runtime.cache.folders import forget_all_that_read

    db = db or DEFAULT_STORE
    sessions = counted(len(CtxRotStore(db, read_only=True).get_session_ids()), "session")
    if not yes:
        if sys.stdin is None or not sys.stdin.isatty():
            raise UsageError(f"This would delete {sessions} from {db}; add --yes to go ahead.")
        typer.confirm(printable(f"Delete {sessions} from {db}?"), abort=True)
    CtxRotStore(db).truncate_all()
    # A cache holds their titles, paths and excerpts.
    forget_all_that_read(db.resolve(), config.cache)
    say(f"Deleted {sessions} from {db}.")
