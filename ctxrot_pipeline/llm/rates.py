"""What a call costs at given rates. This needs neither the price list nor Polars."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

CACHE_RATES = ("cache_read", "cache_write", "cache_write_1h")
# The catalogue's prices change at midnight, or on the half hour for off-peak rates.
PRICE_PERIOD_MINUTES = 30


@dataclass(frozen=True)
class Rates:
    """Dollars per million tokens, for calls whose context is larger than `above`.

    A cache rate is None where the user's config file gives none.
    """

    above: int
    input: float
    cache_read: float | None
    cache_write: float | None
    cache_write_1h: float | None
    output: float
    per_thousand_requests: float
    per_thousand_searches: float

    def times(self, factor: float) -> "Rates":
        """Multiplies the rates for tokens, and leaves the fees as they are."""
        names = ("input", "output", *CACHE_RATES)
        return replace(self, **{name: getattr(self, name) * factor for name in names})


def billed_tokens(
    context: Any, read: Any, write: Any, write_1h: Any, output: Any
) -> dict[str, Any]:
    """The tokens that are billed at each rate. It takes numbers or expressions."""
    return {
        "input": context - read - write,
        "cache_write": write - write_1h,
        "cache_write_1h": write_1h,
        "cache_read": read,
        "output": output,
    }


def cost_of_call(rate: Callable[[str], Any], tokens: Mapping[str, Any]) -> Any:
    """Dollars, for the `tokens` that are billed at each rate. It takes numbers or expressions."""
    per_million = sum(count * rate(name) for name, count in tokens.items())
    return per_million / 1e6 + rate("per_thousand_requests") / 1e3
