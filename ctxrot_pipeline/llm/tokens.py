"""Counting tokens: by characters where a provider gave the totals, and else with tokie."""

import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from ctxrot_pipeline.config import AUTO, CHARACTERS, CHARACTERS_PER_TOKEN, GPT2
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.core.files import replacing

if TYPE_CHECKING:
    import tokie

# benchmarks/token_rates.py fits this to providers' counts. They count bytes more than characters,
# so a Chinese character is nearly a token.
_BYTES_PER_TOKEN = 3.3
_SECONDS_BETWEEN_TRIES = 3600
_NETWORK_SETTING = re.compile(r"^HF_|^SSL_|_PROXY$", re.IGNORECASE)
_DOWNLOAD_SCRIPT = Path(__file__).with_name("tokenizer_download.py")


@dataclass(frozen=True)
class TokenCounter:
    """Names its vocabulary by path, because a loaded tokenizer can't be sent to a worker."""

    name: str = CHARACTERS
    path: Path | None = None
    fallback_reason: str | None = None

    def count(self, texts: Sequence[str]) -> list[int]:
        if self.path is None:
            return [math.ceil(len(text) / CHARACTERS_PER_TOKEN) for text in texts]
        return _load(self.path).count_tokens_batch(list(texts))

    def count_one(self, text: str) -> int:
        return self.count([text])[0] if self.path is None else _load(self.path).count_tokens(text)


def size_by_characters(text: str) -> int:
    """Good enough to share out a growth that the provider has counted."""
    return math.ceil((len(text) if text.isascii() else len(text.encode())) / _BYTES_PER_TOKEN)


def counter_at_hand(choice: str, wait_seconds: float) -> TokenCounter:
    """With `auto`, nothing is downloaded, since most traces never need it."""
    if choice != AUTO:
        return prepare_counter(choice, wait_seconds)
    return replace(saved_counter() or TokenCounter(), name=AUTO)


def saved_counter() -> TokenCounter | None:
    """GPT-2, if it has been downloaded."""
    path = _saved_path()
    return TokenCounter(GPT2, path) if _is_loadable(path) else None


def prepare_counter(choice: str, wait_seconds: float) -> TokenCounter:
    """Decide once for a whole run, so that no two batches count differently."""
    if choice == CHARACTERS:
        return TokenCounter()
    if choice not in (AUTO, GPT2):
        if not _is_loadable(Path(choice)):
            raise UsageError(
                f"--tokenizer takes {AUTO}, {GPT2}, {CHARACTERS} or the path of a "
                f"tokenizer.json, and {choice} is none of them."
            )
        return TokenCounter(choice, Path(choice))
    if not saved_counter() and (reason := _download_unless_it_just_failed(wait_seconds)):
        return TokenCounter(fallback_reason=reason)
    return TokenCounter(choice, _saved_path())


def _saved_path() -> Path:
    from huggingface_hub import constants as hub_settings

    return Path(hub_settings.HF_ASSETS_CACHE, "ctxrot-pipeline", f"{GPT2}.tkz")


def _download_unless_it_just_failed(wait_seconds: float) -> str | None:
    """Returns why there is no vocabulary. Without a network, only one command an hour waits."""
    # Whoever changes how the hub is reached wants it tried again.
    route = [(k, v) for k, v in sorted(os.environ.items()) if _NETWORK_SETTING.search(k)]
    name = xxhash.xxh3_64_hexdigest(ascii([route, wait_seconds]).encode())
    note = _saved_path().with_name(f"{name}.failed")
    with suppress(OSError):
        if 0 <= time.time() - note.stat().st_mtime < _SECONDS_BETWEEN_TRIES:
            return note.read_text("utf-8")
    if reason := _download(_saved_path(), wait_seconds):
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            with replacing(note) as file:
                file.write(reason.encode())
    return reason


def _download(target: Path, wait_seconds: float) -> str | None:
    """Returns why it failed. It runs in a process, which unlike a thread can be stopped."""
    try:
        finished = subprocess.run(
            # -P keeps this package's folder, with its trace.py, off the import path.
            [sys.executable, "-P", str(_DOWNLOAD_SCRIPT), str(target), str(wait_seconds)],
            env={"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=wait_seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"its download took more than {wait_seconds:g} seconds"
    if finished.returncode:
        return f"its download failed ({finished.stdout.strip() or 'no reason given'})"
    return None


def _is_loadable(path: Path) -> bool:
    import tokie

    try:
        _load(path)
    except tokie.TokieError:
        return False
    return True


@lru_cache(maxsize=2)
def _load(path: Path) -> "tokie.Tokenizer":
    import tokie

    load = tokie.Tokenizer.from_file if path.suffix == ".tkz" else tokie.Tokenizer.from_json
    return load(str(path))
