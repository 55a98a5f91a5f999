"""Answering Claude Code's request for a status line."""

import sys

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.status import NO_STATUS, status_line


def print_status_line(config: RunConfig) -> None:
    """It never fails, since a status line is no place for an error."""
    try:
        line = status_line(sys.stdin.buffer.read(), config)
    except Exception:
        line = NO_STATUS
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.flush()
