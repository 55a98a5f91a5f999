"""Filling in a run's settings from what people write: a TOML file, and filters."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ctxrot_pipeline.config import (
    CONFIG_VERSION,
    MEGABYTE,
    Budget,
    DeepSettings,
    Filters,
    ModelSettings,
    PolicyChoice,
    Redaction,
    RunConfig,
    Thresholds,
)
from ctxrot_pipeline.errors import UsageError, require_known
from ctxrot_pipeline.policies.files import load_policy, policy_of_table
from ctxrot_pipeline.policies.registry import RECORDED
from ctxrot_pipeline.sources.files import READ_ERRORS, open_unpacked, path_text
from ctxrot_pipeline.times import parse_bound, time_zone
from ctxrot_pipeline.tool_map import ToolMap

_Count = Annotated[int, msgspec.Meta(gt=0, le=10**12)]
_Megabytes = Annotated[float, msgspec.Meta(gt=0, le=10**9)]
_Dollars = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_LARGEST_PRICE = 1e6
_MAY_BE_ZERO = ("max_calls", "retries", "budget_usd", "budget_tokens", "longest_wait")
_RANGES = {"loop_repeats": (2, 1000), "longest_cycle": (1, 50), "repetition": (0, 1)}


class _Limits(msgspec.Struct, forbid_unknown_fields=True):
    record_mb: _Megabytes | None = None
    unpacked_mb: _Megabytes | None = None
    # Deeper than this, Python's own recursion limit is near.
    nesting_depth: Annotated[int, msgspec.Meta(gt=0, le=400)] | None = None


class _Budget(msgspec.Struct, forbid_unknown_fields=True):
    cost_alert: _Dollars | None = None
    weekly: _Dollars | None = None


class _Redaction(msgspec.Struct, forbid_unknown_fields=True):
    enabled: bool = True
    patterns: tuple[str, ...] = ()


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format_version: _Count = CONFIG_VERSION
    timezone: str | None = None
    context_window: _Count | None = None
    limits: _Limits = msgspec.field(default_factory=_Limits)
    models: dict[str, dict[str, Any]] = {}
    thresholds: dict[str, Any] = {}
    tools: dict[str, Any] = {}
    policy: dict[str, Any] | None = None
    deep: dict[str, Any] = {}
    redaction: _Redaction = msgspec.field(default_factory=_Redaction)
    budget: _Budget = msgspec.field(default_factory=_Budget)


def with_config_file(config: RunConfig, path: Path | None) -> RunConfig:
    """The file's settings, wherever `config` has none of its own."""
    if path is None:
        return config
    try:
        with open_unpacked(path) as stream:
            table = tomllib.loads(stream.read().decode())
        if isinstance(version := table.get("format_version"), int) and version > CONFIG_VERSION:
            raise ValueError(f"its format_version is {version}, which needs a later release")
        file = msgspec.convert(table, _File)
        models = {name: _model(name, settings) for name, settings in file.models.items()}
        thresholds = _thresholds(config.thresholds, file.thresholds)
        tools = _tools(config.tools, file.tools)
        deep, redaction = _deep(config.deep, file.deep), _redaction(file.redaction)
        policy = None if file.policy is None else policy_of_table("configured", file.policy)
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or "it is damaged"
        raise UsageError(f"The config file {path_text(path)} can't be read: {cause}.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"The config file {path_text(path)} is invalid: {error}.") from None
    stated = {
        "record_bytes": file.limits.record_mb and round(file.limits.record_mb * MEGABYTE),
        "unpacked_bytes": file.limits.unpacked_mb and round(file.limits.unpacked_mb * MEGABYTE),
        "nesting_depth": file.limits.nesting_depth,
    }
    limits: dict[str, Any] = {name: value for name, value in stated.items() if value}
    return replace(
        config,
        timezone=config.timezone or file.timezone,
        context_window=config.context_window or file.context_window,
        models={**models, **config.models},
        limits=replace(config.limits, **limits),
        config_file=path,
        thresholds=thresholds,
        tools=tools,
        deep=deep,
        redaction=redaction,
        replay=replace(config.replay, configured=policy),
        budget=Budget(
            _first_set(config.budget.cost_alert, file.budget.cost_alert),
            _first_set(config.budget.weekly, file.budget.weekly),
        ),
    )


def with_policies(
    config: RunConfig, policies: Iterable[str | Path] | None, sweep: bool, enabled: bool = True
) -> RunConfig:
    """Each is a policy's name or a file."""
    chosen: dict[str, PolicyChoice] = {}
    for source in dict.fromkeys(policies or ()):
        if source != RECORDED:
            choice = load_policy(source)
            label = str(source) if choice.label in chosen else choice.label
            chosen[label] = replace(choice, label=label)
    replay = replace(config.replay, enabled=enabled, policies=tuple(chosen.values()), sweep=sweep)
    return replace(config, replay=replay)


def with_filters(
    config: RunConfig,
    since: str | None,
    until: str | None,
    agents: Iterable[str] | None,
    models: Iterable[str] | None,
) -> RunConfig:
    """Dates, and times without a zone, are read in the run's time zone."""
    zone = time_zone(config.timezone)
    first = parse_bound(since, "--since", zone=zone)
    last = parse_bound(until, "--until", end_of_day=True, zone=zone)
    if first and last and first > last:
        raise UsageError("--since is later than --until, so no session could match.")
    return replace(config, filters=Filters(first, last, tuple(agents or ()), tuple(models or ())))


def with_deep(config: RunConfig, redact: bool | None = None, **flags: Any) -> RunConfig:
    """The flags that were given, above the file's settings."""
    given = {name: value for name, value in flags.items() if value is not None}
    redaction = config.redaction if redact is None else replace(config.redaction, enabled=redact)
    try:
        return replace(config, deep=_in_range(replace(config.deep, **given)), redaction=redaction)
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting of the deep analysis is wrong: {error}.") from None


def _deep(defaults: DeepSettings, table: dict[str, Any]) -> DeepSettings:
    # Only a flag sends traces anywhere, so that a shared config file can't.
    require_known(
        "deep", table, [each.name for each in fields(DeepSettings) if each.name != "enabled"]
    )
    stated = msgspec.convert(table, DeepSettings, dec_hook=lambda _, text: Path(text))
    return _in_range(replace(defaults, **{name: getattr(stated, name) for name in table}))


def _in_range(settings: DeepSettings) -> DeepSettings:
    for name, value in vars(settings).items():
        if type(value) in (int, float) and not (
            0 < value < 1e12 or (value == 0 and name in _MAY_BE_ZERO)
        ):
            raise ValueError(f"{name} must be a number above 0")
    return settings


def _redaction(stated: _Redaction) -> Redaction:
    for number, pattern in enumerate(stated.patterns, start=1):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(
                f"redaction pattern {number} is no regular expression ({error})"
            ) from None
    return Redaction(stated.enabled, stated.patterns)


def _first_set(flag: float | None, stated: float | None) -> float | None:
    """A flag of 0 switches off what the file switched on."""
    return stated if flag is None else flag


def _thresholds(defaults: Thresholds, table: dict[str, Any]) -> Thresholds:
    types = {each.name: each.type for each in fields(Thresholds)}
    require_known("thresholds", table, types)
    for key, value in table.items():
        is_whole = types[key] is int
        usual = (0, 1) if key.endswith("_share") else (1, 10**12) if is_whole else (0, 100)
        low, high = _RANGES.get(key, usual)
        if type(value) not in ((int,) if is_whole else (int, float)) or not low <= value <= high:
            number = "a whole number" if is_whole else "a number"
            raise ValueError(f"thresholds.{key} must be {number} from {low} to {high:,}")
    thresholds = replace(defaults, **table)
    if not thresholds.mild_score <= thresholds.moderate_score <= thresholds.severe_score:
        raise ValueError(
            "thresholds needs mild_score, moderate_score and severe_score in rising order"
        )
    return thresholds


def _tools(defaults: ToolMap, table: dict[str, Any]) -> ToolMap:
    require_known("tools", table, [each.name for each in fields(ToolMap)])
    for key, names in table.items():
        if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
            raise ValueError(f"tools.{key} must be an array of names")
    return defaults.extended(table)


def _model(name: str, table: dict[str, Any]) -> ModelSettings:
    known = [setting.name for setting in fields(ModelSettings)]
    for key, value in table.items():
        if key not in known:
            # An unquoted name with a dot in it is, to TOML, a table within a table.
            hint = (
                "put the model's name in quotes"
                if isinstance(value, dict)
                else f"use {', '.join(known)}"
            )
            raise ValueError(f"models.{name} has an unknown key {key!r}; {hint}")
        if key == "context_window":
            if type(value) is not int or not 0 < value <= 10**12:
                raise ValueError(f"models.{name}.{key} must be a whole number of tokens")
        elif type(value) not in (int, float) or not 0 <= value <= _LARGEST_PRICE:
            raise ValueError(f"models.{name}.{key} must be a number of dollars per million tokens")
    if table.keys() - {"context_window"} and not table.keys() >= {"input", "output"}:
        raise ValueError(f"models.{name} needs both an input and an output price")
    return ModelSettings(**table)
