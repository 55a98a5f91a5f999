"""The one precedence: what was given explicitly, then the config file, then the default."""

from collections.abc import Mapping
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.config.converting import SETTINGS, Values, config_of, converted, flattened
from ctxrot_pipeline.config.file import file_values
from ctxrot_pipeline.core.errors import UsageError

# The file's settings for a report of the fleet. A command that makes none leaves them unused.
OF_A_REPORT = ("dask", "filters", "gate", "schedule", "keep", "publish", "report_url")


def resolve(
    given: Mapping[str, Any],
    file: str | PathLike[str] | None = None,
    *,
    unused: tuple[str, ...] = OF_A_REPORT,
    defaults: Mapping[str, Any] | None = None,
    spelling: Mapping[str, str] | None = None,
) -> RunConfig:
    """`given` is by dotted name, and `unused` names the file's settings that don't apply.

    `defaults` are those of one command, where it has its own.
    """
    stated = {**file_values(Path(file)), "config_file": file} if file else {}
    # A cron line and an interval exclude each other, so either replaces the file's schedule.
    if any(name.startswith("schedule.") for name in given):
        unused += ("schedule",)
    stated = {name: value for name, value in stated.items() if name.split(".")[0] not in unused}
    if given.get("filters.window"):
        stated.pop("filters.since", None)
    values = {**(defaults or {}), **stated, **given}
    try:
        # These two add to the file's: no caller means to lose its prices or to show its secrets.
        models = converted("models", given.get("models", {}), SETTINGS["models"].type)
        values["models"] = {**stated.get("models", {}), **models}
        name = "redaction.patterns"
        patterns = converted(name, given.get(name, ()), SETTINGS[name].type)
        values[name] = tuple(dict.fromkeys((*stated.get(name, ()), *patterns)))
        return config_of(values, spelling or {})
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def only_given(values: Mapping[str, Any]) -> Values:
    """Flags and arguments without those that are None or empty, which were not given."""
    return {name: value for name, value in values.items() if value not in (None, "", (), [])}


def table_values(table: Mapping[str, Any]) -> Values:
    """What nested dicts in the shape of a `RunConfig` state."""
    try:
        return flattened(table, SETTINGS)
    except ValueError as error:
        raise UsageError(f"A setting is wrong: {error}.") from None


def changed_values(config: RunConfig) -> Values:
    """What a `RunConfig` states. It can't tell a default from a value that equals it."""
    values = {name: attrgetter(name)(config) for name in SETTINGS}
    return {name: value for name, value in values.items() if value != SETTINGS[name].default}
