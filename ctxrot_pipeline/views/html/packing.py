"""Data for the page's script."""

import base64
import gzip
from typing import Any

import msgspec


def packed_json(value: Any) -> str:
    """Gzipped and in base64, so that it is small and can't end the element that holds it."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), 4, mtime=0)).decode()
