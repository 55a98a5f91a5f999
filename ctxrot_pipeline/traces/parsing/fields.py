"""Typed access to untrusted JSON, where a bad field costs that field and leaves a problem."""

import re
from collections.abc import Callable, ItemsView, Iterator
from datetime import datetime
from typing import Any

from ctxrot_pipeline.core.problems import Code, Location, Problem, Severity, describe, mismatch
from ctxrot_pipeline.core.times import is_placeholder, parse_time

# Far above any real count or price, and low enough that sums can't overflow 64 bits.
LARGEST_NUMBER = 10**12
_DIGITS = re.compile(r"[0-9]{1,12}")
_EMPTY: dict[str, Any] = {}
_NO_ELEMENTS: Iterator[Any] = iter(())


class Fields:
    """A JSON value with its place in the input. Missing, null and invalid all read as None."""

    __slots__ = ("_object", "_origin", "_path", "problems", "raw", "value")

    def __init__(
        self,
        value: Any,
        origin: Location,
        problems: list[Problem],
        path: tuple[str | int, ...] = (),
    ) -> None:
        self.value = value
        self.problems = problems
        self._object: dict[str, Any] = value if type(value) is dict else _EMPTY
        self.raw: Callable[[str], Any] = self._object.get
        self._origin = origin
        self._path = path

    @property
    def location(self) -> Location:
        return self._origin.child(*self._path) if self._path else self._origin

    def items(self) -> ItemsView[str, Any]:
        return self._object.items()

    def holding(self, value: Any, *keys: str) -> "Fields":
        """Another value at this place or under these keys, such as the JSON inside a string."""
        return Fields(value, self._origin, self.problems, (*self._path, *keys))

    def quietly(self, value: Any) -> "Fields":
        """Another value at this place whose faults are not reported, as it is free-form."""
        return Fields(value, self._origin, [], self._path)

    def text(self, key: str) -> str | None:
        value = self._object.get(key)
        if value is None or type(value) is str:
            return value
        self.reject(key, "a string")
        return None

    def name(self, *keys: str) -> str | None:
        """The first of these that is set. Ids and names may be written as integers."""
        for key in keys:
            value = self._object.get(key)
            if type(value) is str:
                if value:
                    return value
            elif type(value) is int:
                return str(value)
            elif value is not None:
                self.reject(key, "a string")
        return None

    def flag(self, key: str) -> bool | None:
        value = self._object.get(key)
        if value is None or type(value) is bool:
            return value
        self.reject(key, "true or false")
        return None

    def count(self, *keys: str) -> int | None:
        for key in keys:
            if (value := self._object.get(key)) is None:
                continue
            if type(value) is int and 0 <= value <= LARGEST_NUMBER:
                return value
            if type(value) is str and _DIGITS.fullmatch(value):
                return int(value)
            if (number := self.amount(key)) is None:
                continue
            if number.is_integer():
                return int(number)
            self.reject(key, "a whole number")
        return None

    def exit_status(self, key: str) -> int | None:
        """Unlike a count, it may be below 0."""
        status = str(self._object.get(key)).removesuffix(".0")
        return int(status) if _DIGITS.fullmatch(status.removeprefix("-")) else None

    def amount(self, key: str) -> float | None:
        value = self._object.get(key)
        if value is None:
            return None
        if type(value) is not int and type(value) is not float:
            self.reject(key, "a number")
        elif not 0 <= value <= LARGEST_NUMBER:
            self.reject(key, f"a number from 0 to {LARGEST_NUMBER:,}", Code.INVALID_VALUE)
        else:
            return float(value)
        return None

    def time(self, *keys: str) -> datetime | None:
        for key in keys:
            value = self._object.get(key)
            if value is None or value == "":
                continue
            if moment := parse_time(value):
                return moment
            if not is_placeholder(value):
                self.reject(key, "an ISO 8601 or epoch time", Code.UNREADABLE_TIMESTAMP)
        return None

    def child(self, key: str) -> "Fields":
        value = self._object.get(key)
        if value is not None and type(value) is not dict:
            self.reject(key, "an object")
            value = None
        return Fields(value, self._origin, self.problems, (*self._path, key))

    def children(self, key: str) -> Iterator["Fields"]:
        value = self._object.get(key)
        if type(value) is list:
            return self._elements(value, (*self._path, key))
        if value is not None:
            self.reject(key, "an array")
        return _NO_ELEMENTS

    def elements(self) -> Iterator["Fields"]:
        """The objects in this array."""
        return self._elements(self.value, self._path) if type(self.value) is list else _NO_ELEMENTS

    def _elements(self, items: list[Any], path: tuple[str | int, ...]) -> Iterator["Fields"]:
        for index, item in enumerate(items):
            element = Fields(item, self._origin, self.problems, (*path, index))
            if type(item) is dict:
                yield element
            else:
                found = describe(item)
                self.problems.append(
                    mismatch(element.location, Code.WRONG_TYPE, "an object", found)
                )

    def reject(self, key: str, expected: str, code: Code = Code.WRONG_TYPE) -> None:
        found = describe(self._object[key]) if key in self._object else "no such key"
        self.problems.append(mismatch(self.location.child(key), code, expected, found))

    def leave_out(self, reason: str) -> None:
        self.note(Code.UNUSABLE_RECORD, f"The record was left out: {reason}.", Severity.ERROR)

    def note(self, code: Code, message: str, severity: Severity = Severity.NOTE) -> None:
        self.problems.append(Problem(self.location, code, message, severity))


def first_of(holder: Any, *keys: str) -> Any:
    """The first of these keys that is set, if `holder` is an object at all."""
    if not isinstance(holder, dict):
        return None
    for key in keys:
        if (value := holder.get(key)) is not None:
            return value
    return None
