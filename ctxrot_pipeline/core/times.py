"""Reading the ways that traces and people write a moment in time."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from ctxrot_pipeline.core.errors import UsageError

_EPOCH_TEXT = re.compile(r"\d{9,19}(\.\d+)?", re.ASCII)
# As seconds this is the year 5138, so anything larger is in milli-, micro- or nanoseconds.
_LARGEST_EPOCH_SECONDS = 1e11
_SPAN = re.compile(r"\s*(\d{1,7}(?:\.\d+)?)\s*([smhdw])\s*", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True)
class Window:
    """A stretch of time with both its ends, either of which may be open."""

    since: datetime | None
    until: datetime | None

    @property
    def first(self) -> datetime:
        return as_utc(self.since or datetime.min.replace(tzinfo=UTC))

    @property
    def last(self) -> datetime:
        return as_utc(self.until or datetime.max.replace(tzinfo=UTC))

    def holds(self, moment: datetime | None) -> bool:
        """An unknown moment lies only in the window that has no ends."""
        if moment is None:
            return self.since is None and self.until is None
        return self.first <= moment <= self.last


def parse_time(value: object, zone: tzinfo = UTC) -> datetime | None:
    """ISO 8601 (in `zone` where it names none) or an epoch number, in UTC; None if neither."""
    try:
        if is_placeholder(value):
            return None
        if isinstance(value, str):
            # By far the most common form.
            if value[10:11] == "T" and value.endswith(("Z", "+00:00")):
                return datetime.fromisoformat(value)
            text = value.strip()
            if _EPOCH_TEXT.fullmatch(text):
                return _from_epoch(float(text))
            moment = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
            return as_utc(moment.replace(tzinfo=moment.tzinfo or zone))
        if isinstance(value, int | float) and not isinstance(value, bool):
            return _from_epoch(value)
    except (ValueError, OverflowError, OSError):
        pass
    return None


def is_placeholder(value: object) -> bool:
    """Go and .NET write the year 1, and databases the year 9999, for a time that isn't set."""
    return isinstance(value, str) and value.startswith(("0001-", "0000-", "9999-"))


def as_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def parse_bound(
    text: str | None, option: str, *, end_of_day: bool = False, zone: tzinfo = UTC
) -> datetime | None:
    """One end of a time range. A bare date stands for its first or its last instant."""
    if text is None:
        return None
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        if moment := parse_time(text, zone):
            return moment
        raise UsageError(
            f"{option} takes a date such as 2026-10-31 or a time such as 2026-10-31T14:30Z, "
            f"not {text!r}."
        ) from None
    if day in (date.min, date.max):
        # In another zone, these days would reach past the ends of the calendar in UTC.
        zone = UTC
    return datetime.combine(day, time.max if end_of_day else time.min, zone)


def parse_span(text: str) -> timedelta | None:
    """A length of time such as 24h, 7d or 2w; None if the text is none."""
    match = _SPAN.fullmatch(text)
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]]) if match else None


@cache
def time_zone(name: str | None) -> ZoneInfo:
    known = {each.lower(): each for each in available_timezones()} if name else {}
    if name and name.lower() not in known:
        raise UsageError(f"The time zone {name!r} is unknown; give a name such as Europe/Paris.")
    return ZoneInfo(known[name.lower()] if name else "UTC")


def _from_epoch(number: float) -> datetime | None:
    for per_second in (1, 1e3, 1e6, 1e9):
        if 0 < number / per_second < _LARGEST_EPOCH_SECONDS:
            return datetime.fromtimestamp(number / per_second, UTC)
    return None
