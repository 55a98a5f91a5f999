"""The one throttle that every request passes: requests and tokens a minute, and the budget.

One lock holds all three, since a request must get them at the same moment or not at all.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ctxrot_pipeline.config import DeepSettings
from ctxrot_pipeline.stages.deep.access import Endpoint
from ctxrot_pipeline.stages.deep.errors import AnalysisError, BudgetError, StopError

# A little over, so that a server's own clock never counts one request too many.
_MINUTE = 61.0
_POLL_SECONDS = 0.05
# A reply with less room would be cut off, and so paid for in vain.
_LEAST_OUTPUT_TOKENS = 1_000
_FRAMING_TOKENS = 100
_BYTES_PER_TOKEN = 3


@dataclass
class Ticket:
    max_tokens: int
    # The most that the request can use.
    read: int
    usd: float
    # What it counts for in its minute.
    weight: int
    sent_at: float

    @property
    def tokens(self) -> int:
        return self.read + self.max_tokens


class Throttle:
    def __init__(self, settings: DeepSettings) -> None:
        self._settings = settings
        self._changed = threading.Condition()
        self._minute: deque[Ticket] = deque()
        self._open: list[Ticket] = []
        self._next_at = 0.0
        # A server that adds a prompt of its own counts more than we sent.
        self._surplus = 0
        self.requests = self.tokens = 0
        self.spent_usd = 0.0
        # The worst case of requests that got no answer, or one without usage.
        self.doubtful_usd = 0.0
        self.stopped: str | None = None

    def stop(self, reason: str) -> StopError:
        with self._changed:
            self.stopped = self.stopped or reason
            return StopError(self.stopped)

    def pause(self, seconds: float) -> None:
        with self._changed:
            self._next_at = max(self._next_at, time.monotonic() + seconds)

    def left(self) -> tuple[float, float]:
        """The dollars and tokens left in the budget. Open requests count as unspent."""
        usd, tokens = (
            math.inf if limit is None else limit
            for limit in (self._settings.budget_usd, self._settings.budget_tokens)
        )
        return usd - self.spent_usd - self.doubtful_usd, tokens - self.tokens

    def admit(self, endpoint: Endpoint, prompt_bytes: int, check: Callable[[], None]) -> Ticket:
        """Waits until a request may be sent. `check` may raise to end the wait."""
        with self._changed:
            while True:
                if self.stopped:
                    raise StopError(self.stopped)
                check()
                if ticket := self._ticket(endpoint, prompt_bytes, time.monotonic()):
                    self._next_at = ticket.sent_at + _MINUTE / self._settings.rpm
                    self._minute.append(ticket)
                    self._open.append(ticket)
                    self.requests += 1
                    return ticket
                self._changed.wait(min(_POLL_SECONDS, _MINUTE / self._settings.rpm))

    def settle(
        self, ticket: Ticket, read: int, written: int, usd: float, is_bound: bool = False
    ) -> None:
        with self._changed:
            self._surplus += max(read - ticket.read, 0)
            # A refused request may still count towards the server's limit.
            ticket.weight = read + written or ticket.weight - ticket.max_tokens
            self.tokens += read + written
            if is_bound:
                self.doubtful_usd += usd
            else:
                self.spent_usd += usd
            self._close(ticket)

    def abandon(self, ticket: Ticket) -> None:
        with self._changed:
            self.tokens += ticket.tokens
            self.doubtful_usd += ticket.usd
            self._close(ticket)

    def _close(self, ticket: Ticket) -> None:
        self._open = [each for each in self._open if each is not ticket]
        self._changed.notify_all()

    def _ticket(self, endpoint: Endpoint, prompt_bytes: int, now: float) -> Ticket | None:
        # No token is shorter than a byte, so this holds for any tokenizer.
        read = prompt_bytes + _FRAMING_TOKENS + self._surplus
        likely, tpm = read // _BYTES_PER_TOKEN, self._settings.tpm or math.inf
        least = min(_LEAST_OUTPUT_TOKENS, self._settings.max_output_tokens)
        if (wanted := min(self._settings.max_output_tokens, tpm - likely)) < least:
            raise AnalysisError(
                f"A request of about {likely + least:,} tokens is larger than --tpm."
            )
        usd, tokens = self.left()
        if min(endpoint.affordable_output(read, usd), tokens - read) < least:
            raise BudgetError("What is left of the budget does not cover this request.")
        affordable = min(
            endpoint.affordable_output(read, usd - sum(each.usd for each in self._open)),
            tokens - sum(each.tokens for each in self._open) - read,
        )
        # Open requests nearly always use less than they hold, so wait for them first.
        if affordable < wanted and self._open:
            return None
        while self._minute and self._minute[0].sent_at <= now - _MINUTE:
            self._minute.popleft()
        granted = int(min(wanted, affordable))
        if (
            now < self._next_at
            or sum(each.weight for each in self._minute) + likely + granted > tpm
        ):
            return None
        return Ticket(granted, read, endpoint.cost(read, granted), likely + granted, now)
