"""Counting a tool's output without ever waiting for the network."""

import threading
from functools import cache

from ctxrot_pipeline.config import GPT2, Limits
from ctxrot_pipeline.core.display import without_surrogates
from ctxrot_pipeline.llm import tokens


def count_tokens(text: str) -> int:
    """Characters / 4 until the vocabulary has been downloaded, which happens once a machine."""
    return _counters()[-1].count_one(without_surrogates(text))


@cache
def _counters() -> list[tokens.TokenCounter]:
    if saved := tokens.saved_counter():
        return [saved]
    counters = [tokens.TokenCounter()]

    def download() -> None:
        counters.append(tokens.prepare_counter(GPT2, Limits().tokenizer_wait_seconds))

    threading.Thread(target=download, name="ctxrot-tokenizer", daemon=True).start()
    return counters
