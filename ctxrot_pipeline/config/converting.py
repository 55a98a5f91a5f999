"""Checking stated values against their declarations, and building a `RunConfig` of them.

Values travel as one flat dict by dotted name. A mistake raises `ValueError` with its cause.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

import msgspec

from ctxrot_pipeline.config import PolicyChoice, RunConfig
from ctxrot_pipeline.config.declaring import allowed, declared
from ctxrot_pipeline.core.errors import require_known
from ctxrot_pipeline.core.times import as_utc, parse_bound, parse_span, time_zone
from ctxrot_pipeline.core.urls import BUCKET_SCHEMES, holds_credentials, url_of

Values = dict[str, Any]
PURPOSES = ("run", "evaluation", "judge", "optimisation")
SETTINGS = declared(RunConfig)
# Settings of earlier releases. Config files and stored deployments may still state them.
_RETIRED = {"thresholds.full_context_tokens", "report.links"}
_LONGEST_SPAN = timedelta(days=36_500)
_TAG_NAME = re.compile(r"[^\W_]+([_.-][^\W_]+)*")
_DESTINATION = re.compile(rf"({'|'.join(BUCKET_SCHEMES)})://[^/]|file:///")


def converted(name: str, value: Any, annotation: Any, strict: bool = False) -> Any:
    """The one conversion of every stated value. Only a strict one refuses "2" for 2."""
    if get_origin(annotation) is tuple and isinstance(value, str | PathLike):
        value = [value]
    try:
        return msgspec.convert(value, annotation, strict=strict, dec_hook=_path)
    except msgspec.ValidationError:
        raise ValueError(f"{name} must be {allowed(annotation)}, not {value!r:.60}") from None


def _path(_: type, text: Any) -> Path:
    if text == "" or "\0" in str(text):
        raise ValueError
    return Path(text)


def flattened(table: Mapping[str, Any], known: Collection[str], section: str = "") -> Values:
    """Nested tables as one dict by dotted name, where `known` holds the names that exist."""
    prefix = section and f"{section}."
    table = {key: value for key, value in table.items() if f"{prefix}{key}" not in _RETIRED}
    keys = {name.removeprefix(prefix).split(".")[0]: 0 for name in known if name.startswith(prefix)}
    require_known(section or "it", table, keys)
    values = {}
    for key, value in table.items():
        if prefix + key in known:
            values[prefix + key] = value
        else:
            inner = converted(prefix + key, value, dict[str, Any])
            values |= flattened(inner, known, prefix + key)
    return values


def config_of(values: Values, spelling: Mapping[str, str], strict: bool = False) -> RunConfig:
    """`spelling` gives errors the names that the user wrote, such as `--rpm` for `deep.rpm`."""
    zone = time_zone(converted("timezone", values.get("timezone"), str | None))
    since = values.get("filters.since")
    window = since if isinstance(since, timedelta) else parse_span(str(since))
    if window is not None:
        values = values | {"filters.since": None, "filters.window": window}
    checked = {}
    for name, value in values.items():
        shown = spelling.get(name, name)
        if SETTINGS[name].type == datetime | None and not isinstance(value, datetime | None):
            value = parse_bound(str(value), shown, end_of_day=name.endswith("until"), zone=zone)
        if name == "keep" and isinstance(value, str):
            value = _span(value, shown)
        checked[name] = converted(shown, value, SETTINGS[name].type, strict)
    # A stored deployment holds its policies as plain tables.
    checked["replay.policies"] = tuple(
        converted("a policy", each, PolicyChoice) if isinstance(each, dict) else each
        for each in checked.get("replay.policies", ())
    )
    config: RunConfig = _built(RunConfig, checked)
    _require_consistent(config, spelling)
    return config


def _span(text: str, name: str) -> Any:
    """A stored deployment holds it in ISO 8601."""
    if (span := parse_span(text)) is not None:
        return span
    if not text.startswith("P"):
        raise ValueError(f"{name} must be {allowed(timedelta)}, not {text!r:.60}")
    return converted(name, text, timedelta)


def _built(kind: Any, values: Values, prefix: str = "") -> Any:
    stated = {}
    for each in fields(kind):
        if is_dataclass(each.type):
            stated[each.name] = _built(each.type, values, f"{prefix}{each.name}.")
        elif prefix + each.name in values:
            stated[each.name] = values[prefix + each.name]
    return kind(**stated)


def _require_plain_urls(config: RunConfig, publish: str) -> None:
    """No error repeats the URL, since it may hold a secret."""
    urls = filter(None, [*map(url_of, config.inputs), config.publish])
    if any(map(holds_credentials, urls)):
        raise ValueError(
            "a bucket's URL must hold no credentials; put them in the environment or a profile"
        )
    if config.publish and not _DESTINATION.match(config.publish):
        raise ValueError(f"{publish} takes a URL such as s3://bucket/prefix or file:///folder")


def _require_levels(layout: str, name: str) -> None:
    keys = [key for key in layout.strip("/").split("/") if key != "*"]
    if not keys or len(set(keys)) < len(keys) or not all(map(_TAG_NAME.fullmatch, keys)):
        raise ValueError(
            f"{name} takes a name of its own, or *, for each level of folders, "
            f"such as team/person; {layout!r:.60} is none"
        )


def _require_consistent(config: RunConfig, spelling: Mapping[str, str]) -> None:
    since, until, scores = config.filters.since, config.filters.until, config.thresholds
    if since and until and as_utc(since) > as_utc(until):
        first, last = (spelling.get(name, name) for name in ("filters.since", "filters.until"))
        raise ValueError(f"{first} is later than {last}, so no session could match")
    window = config.filters.window
    if window is not None and not timedelta(0) < window <= _LONGEST_SPAN:
        name = spelling.get("filters.since", "since")
        raise ValueError(f"{name} must count back by more than nothing, and 100 years at most")
    if config.keep is not None and not timedelta(0) <= config.keep <= _LONGEST_SPAN:
        raise ValueError(f"{spelling.get('keep', 'keep')} must be from 0d to 100 years")
    _require_plain_urls(config, spelling.get("publish", "publish"))
    if not scores.mild_score <= scores.moderate_score <= scores.severe_score:
        raise ValueError("mild_score, moderate_score and severe_score must be in rising order")
    if odd := [tag for tag in config.filters.tags if "=" not in tag[1:]]:
        raise ValueError(f"{spelling.get('filters.tags', 'a tag')} takes KEY=VALUE, not {odd[0]!r}")
    if config.folder_tags:
        _require_levels(config.folder_tags, spelling.get("folder_tags", "folder_tags"))
    require_known(spelling.get("purposes", "purposes"), config.purposes, PURPOSES)
    for number, pattern in enumerate(config.redaction.patterns, start=1):
        try:
            re.compile(pattern)
        except re.error as error:
            # The pattern itself may be a secret.
            raise ValueError(
                f"redaction pattern {number} is no regular expression ({error})"
            ) from None
