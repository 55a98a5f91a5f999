"""A DSPy model whose every request, retries included, goes through the gate."""

import contextvars
import json
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

import dspy

from ctxrot_pipeline.config import DeepSettings
from ctxrot_pipeline.deep.access import Endpoint
from ctxrot_pipeline.deep.errors import AnalysisError
from ctxrot_pipeline.deep.failures import failure_of
from ctxrot_pipeline.deep.gate import Gate, Ticket
from ctxrot_pipeline.deep.watch import Watch

_POLL_SECONDS = 0.05
_FIRST_BACKOFF_SECONDS = 1.0
_TRIES_OF_A_DEAD_SERVER = 3


class GatedLM(dspy.LM):  # type: ignore[misc]
    """A callback could neither see retries nor refuse a request, so this does the calling."""

    def __init__(
        self, endpoint: Endpoint, settings: DeepSettings, gate: Gate, watch: Watch
    ) -> None:
        # A local server wants no key, but the client wants one.
        access = {
            "api_base": endpoint.api_base,
            "api_key": endpoint.api_key or (endpoint.api_base and "none"),
        }
        options = {name: value for name, value in access.items() if value}
        options |= {"model_type": "chat"} if endpoint.api_base else {}
        common = {"cache": False, "num_retries": 0, "timeout": settings.time_limit, **options}
        super().__init__(endpoint.model, **common)
        self._plain = dspy.LM(endpoint.model, **common)
        self._endpoint, self._limits, self._gate, self._watch = endpoint, settings, gate, watch

    def __call__(self, prompt: Any = None, **options: Any) -> Any:
        size = len(
            json.dumps([prompt, options], default=repr, ensure_ascii=False).encode(errors="replace")
        )
        backoff = 0.0
        for attempt in range(self._limits.retries + 1):
            with self._watch.queueing():
                self._sleep(backoff)
                ticket = self._gate.admit(self._endpoint, size, self._watch.check)
            try:
                return self._request(ticket, prompt, options)
            except AnalysisError:
                self._gate.abandon(ticket)
                raise
            except Exception as error:
                failure = failure_of(error, self._endpoint.model)
            if failure.may_be_billed:
                self._gate.abandon(ticket)
            else:
                self._gate.settle(ticket, 0, 0, 0.0)
            if failure.fatal:
                raise self._gate.stop(failure.fatal)
            if failure.is_unreachable and attempt + 1 >= _TRIES_OF_A_DEAD_SERVER:
                raise self._gate.stop(f"The server of {self._endpoint.model} can't be reached.")
            if not failure.is_transient:
                break
            # The server's word holds for every worker; the jitter keeps them from returning as one.
            self._gate.pause(min(failure.retry_after or 0, self._limits.longest_wait))
            backoff = random.uniform(0.5, 1) * min(
                _FIRST_BACKOFF_SECONDS * 2**attempt, self._limits.longest_wait
            )
        self._watch.failed_requests += 1
        raise AnalysisError(f"A request to {self._endpoint.model} failed: {failure.message}")

    async def acall(self, prompt: Any = None, **options: Any) -> Any:
        return self(prompt, **options)

    def _request(self, ticket: Ticket, prompt: Any, options: dict[str, Any]) -> Any:
        # A copy has a history of its own, in which the one entry is this request's.
        lm = self._plain.copy()
        if hasattr(prompt, "config"):
            prompt = replace(prompt, config=replace(prompt.config, max_tokens=ticket.max_tokens))
        else:
            name = "max_completion_tokens" if "max_completion_tokens" in lm.kwargs else "max_tokens"
            options = {**options, name: ticket.max_tokens}
        result = self._interruptibly(partial(lm, prompt, **options))
        read, written, cached = _usage(lm.history[-1]["usage"] if lm.history else {}) or (
            ticket.read,
            ticket.max_tokens,
            0,
        )
        usd = self._endpoint.cost(read, written, cached)
        self._gate.settle(ticket, read, written, usd)
        self._watch.bill(read + written, usd)
        return result

    def _interruptibly(self, call: Callable[[], Any]) -> Any:
        """A request in flight can't be called off, but it can be left to a thread of its own."""
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        while not wait([future], _POLL_SECONDS).done:
            self._watch.check()
        return future.result()

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not (self._gate.stopped or self._watch.reason):
            time.sleep(_POLL_SECONDS)


def _usage(usage: Any) -> tuple[int, int, int] | None:
    read, details = usage.get("prompt_tokens"), usage.get("prompt_tokens_details")
    if not read:
        return None
    cached = (
        details.get("cached_tokens")
        if isinstance(details, dict)
        else getattr(details, "cached_tokens", 0)
    )
    # Some servers leave reasoning out of the completion's count, but not out of the total.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
    return read, written, min(cached or 0, read)
