"""Numbers as people read them. Unknown stays None."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctxrot_pipeline.core.display import counted


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str


def whole(number: float | None, estimated: bool = False) -> str | None:
    return None if number is None else f"{'~' if estimated else ''}{number:,.0f}"


def abbreviated(count: float | None) -> str | None:
    """For a narrow column: 950, 12.3k, 4.56M or 1.65B."""
    if count is None:
        return None
    near = float(f"{count:.3g}")
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if near >= size:
            return f"{near / size:,g}{letter}"
    return f"{near:g}"


def rounded(number: float) -> str:
    """To three digits, as a person would say it: 812, 72,200 or 1.65 billion."""
    number = float(f"{number:.3g}")
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if number >= size:
            return f"{number / size:g} {word}"
    return f"{number:,.0f}"


def rounded_down(count: int) -> int:
    """To three digits, so that a lower bound stays true when it is shortened."""
    unit: int = 10 ** max(len(str(count)) - 3, 0)
    return count // unit * unit


def percent(share: float | None) -> str | None:
    if share is None:
        return None
    # Never round "some" to none, or "nearly all" to all.
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def score(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def dollars(amount: float | None, unpriced_calls: int = 0, estimated: bool = False) -> str | None:
    """A sum that leaves unpriced calls out is shown as a lower bound."""
    if amount is None:
        return "unpriced" if unpriced_calls else None
    return f"{cost_marks(unpriced_calls, estimated)}${amount:,.{digits(amount)}f}"


def dollars_or_tokens(usd: float | None, tokens: int) -> str:
    return dollars(usd) or counted(tokens, "token")


def bounded(amount: str | None, is_upper_bound: bool) -> str:
    return f"up to {amount}" if is_upper_bound else f"{amount}"


def cost_marks(calls_left_out: int, estimated: bool) -> str:
    return "≥ " if calls_left_out else "~" if estimated else ""


def cost_of(group: Mapping[str, Any]) -> str | None:
    """The cost of a session or a group, marked where it is a lower bound or an estimate."""
    left_out = group["unpriced_calls"] + group["floor_calls"]
    return dollars(group["cost_usd"], left_out, group["cost_estimated"])


def cost_in_words(group: Mapping[str, Any]) -> str | None:
    """The cost for a sentence, with words in place of the marks of `cost_of`."""
    if group["cost_usd"] is None:
        return cost_of(group)
    is_floor = group["unpriced_calls"] + group["floor_calls"]
    word = "at least " if is_floor else "about " if group["cost_estimated"] else ""
    return f"{word}{dollars(group['cost_usd'])}"


def digits(amount: float) -> int:
    return 2 if amount >= 0.1 or amount == 0 else 4 if amount >= 0.001 else 6


def apportioned(amounts: Sequence[float], total: int) -> list[int]:
    """Whole numbers that add up to the total: the largest remainders are the ones rounded up."""
    wholes = [math.floor(amount) for amount in amounts]
    order = sorted(range(len(amounts)), key=lambda n: wholes[n] - amounts[n])
    for number in order[: max(total - sum(wholes), 0)]:
        wholes[number] += 1
    return wholes


def in_units(units: int, places: int, is_some: bool) -> str:
    """Dollars, counted in their last decimal place."""
    if is_some and not units:
        return f"<${1 / 10**places:,.{places}f}"
    return f"${units / 10**places:,.{places}f}"


def addends(amounts: Sequence[float | None], total: float | None) -> list[str | None]:
    """Dollars that add up, as they are shown, to `dollars(total)`."""
    places = digits(total or 0)
    scaled = [(amount or 0) * 10**places for amount in amounts]
    units = apportioned(scaled, units_of(total or 0))
    return [
        None if amount is None else in_units(count, places, amount > 0)
        for amount, count in zip(amounts, units, strict=True)
    ]


def units_of(total: float) -> int:
    return round(round(total, digits(total)) * 10.0 ** digits(total))


def span(first: int, last: int) -> str:
    return f"{first:,}" if first == last else f"{first:,} to {last:,}"


def steps_named(first: int, last: int) -> str:
    return f"step {first:,}" if first == last else f"steps {span(first, last)}"


def place(file: str, line: int | None, inputs: Sequence[str]) -> str:
    return with_short_paths(file if line is None else f"{file}:{line}", inputs)


def with_short_paths(text: str, inputs: Sequence[str]) -> str:
    """Paths start at the name of their input, so that a shared report shows no home folder."""
    root = next((root for root in inputs if root in text), None)
    return text if root is None else text.replace(root, root[root.rfind(os.sep) + 1 :], 1)
