"""The models of the fleet: how they cache prompts and what they charge."""

from dataclasses import dataclass

from .model import Usage

CACHE_BLOCK_TOKENS = 128
TOKENS_AFTER_BREAKPOINT = 4


@dataclass(frozen=True)
class Prices:
    """Dollars per million tokens. Fixed here so that a catalogue update leaves the fleet alone."""

    input: float
    output: float
    cache_read: float
    cache_write: float = 0.0


@dataclass(frozen=True)
class Model:
    name: str
    prices: Prices | None
    min_cached_tokens: int | None = 1024  # None where there is no prompt cache.

    def usage(self, context: int, output: int, reusable: int) -> Usage:
        """The usage of a call whose first `reusable` tokens were sent a moment ago."""
        if self.min_cached_tokens is None or context < self.min_cached_tokens:
            return Usage(context, output, 0, 0)
        if reusable < self.min_cached_tokens:
            reusable = 0
        if self.prices and self.prices.cache_write:
            read = max(reusable - TOKENS_AFTER_BREAKPOINT, 0)
            return Usage(context, output, read, context - read - TOKENS_AFTER_BREAKPOINT)
        return Usage(context, output, reusable - reusable % CACHE_BLOCK_TOKENS, 0)

    def cost(self, usage: Usage) -> float | None:
        if self.prices is None:
            return None
        microdollars = (
            usage.uncached * self.prices.input
            + usage.output * self.prices.output
            + usage.cache_read * self.prices.cache_read
            + usage.cache_write * self.prices.cache_write
        )
        return round(microdollars / 1e6, 9)


SONNET = Model("anthropic/claude-sonnet-4-5", Prices(3, 15, 0.3, 3.75))
HAIKU = Model("anthropic/claude-haiku-4-5", Prices(1, 5, 0.1, 1.25), min_cached_tokens=4096)
GPT_5_MINI = Model("openai/gpt-5.4-mini", Prices(0.75, 4.5, 0.075))
GPT_4O_MINI = Model("openai/gpt-4o-mini", Prices(0.15, 0.6, 0.075))
PRIVATE = Model("in-house/helpdesk-ft-v3", None, min_cached_tokens=None)
