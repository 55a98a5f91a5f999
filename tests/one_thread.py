"""The tests' tables are tiny, so Polars is a fifth faster on one thread.

The processes that tests start keep the usual number, and so show what depends on it.
"""

import os
from importlib import import_module
from unittest.mock import patch

with patch.dict(os.environ, POLARS_MAX_THREADS="1"):
    import_module("polars").thread_pool_size()
