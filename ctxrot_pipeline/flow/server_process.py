"""Run as a script: Prefect's command line, stopped when its standard input closes.

That happens however the parent ends, even by `kill -9`.
"""

import os
import runpy
import signal
import threading
import time

_GRACE_SECONDS = 10


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    runpy.run_module("prefect", run_name="__main__")
