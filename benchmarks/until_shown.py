"""Run a command in a terminal until it shows some words, and then press q: WORDS COMMAND..."""

import os
import subprocess
import sys


def main() -> None:
    words, *command = sys.argv[1:]
    screen, terminal = os.openpty()
    size = {"COLUMNS": "120", "LINES": "40"}
    process = subprocess.Popen(
        command, stdin=terminal, stdout=terminal, stderr=terminal, env=os.environ | size
    )
    # So that reading fails if the command ends without those words.
    os.close(terminal)
    shown = b""
    while words.encode() not in shown:
        shown += os.read(screen, 1 << 16)
    os.write(screen, b"q")
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
