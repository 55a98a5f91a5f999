"""The program's start."""

import sys

_INTERRUPTED = 130


def main() -> None:
    """Ctrl-C gives no traceback, also while the command line is still being loaded."""
    try:
        from ctxrot_pipeline import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
