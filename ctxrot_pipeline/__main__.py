"""The program's start."""

import atexit
import gc
import os
import sys

_INTERRUPTED = 130


def main() -> None:
    """Ctrl-C gives no traceback, also while the command line is still being loaded."""
    # Python would search every loaded module for cycles on its way out, for a tenth of a second.
    atexit.register(gc.freeze)
    # NumPy would start a thread for each core, for matrices that we never have.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        if sys.argv[1:] == ["statusline"] and not sys.stdin.isatty():
            _status_line()
        else:
            from ctxrot_pipeline import cli

            cli.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _status_line() -> None:
    """It runs after every message, and loading the other commands would add a quarter."""
    gc.disable()
    from ctxrot_pipeline.config import RunConfig
    from ctxrot_pipeline.views.terminal.status import print_status_line

    print_status_line(RunConfig())


if __name__ == "__main__":
    main()
