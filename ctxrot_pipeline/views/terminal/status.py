"""Answering Claude Code's request for a status line."""

import sys
from collections.abc import Callable

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.display import printable
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.status import NO_STATUS, status_line


def print_status_line(get_config: Callable[[], RunConfig]) -> None:
    """It never fails, since a status line is no place for an error."""
    try:
        line = status_line(sys.stdin.buffer.read(), get_config())
    except UsageError as error:
        line = printable(f"ctxrot: {error}")
    except Exception:
        line = NO_STATUS
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.flush()
