"""The policies by name, the settings that a sweep tries, and a policy as the config to paste."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import product
from typing import Any

import msgspec

from ctxrot_pipeline.config import PolicyChoice
from ctxrot_pipeline.core.errors import require_known
from ctxrot_pipeline.core.plugins import installed
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.baseagent import BaseAgent
from ctxrot_pipeline.policies.credentials import without_secrets
from ctxrot_pipeline.policies.digitorn import Digitorn
from ctxrot_pipeline.policies.simple import CapOutputs, KeepAll, Mask

RECORDED, LOOP_GUARD = "recorded", "loop-guard"
POLICIES: dict[str, tuple[type[Policy], dict[str, Any]]] = {
    "mask": (Mask, {"keep": 10}),
    "mask-batched": (Mask, {"keep": 10, "batch": 20}),
    "cap-outputs": (CapOutputs, {"max_output_tokens": 2_500}),
    "baseagent": (BaseAgent, {}),
    "baseagent-by-step": (BaseAgent, {"turn": "step"}),
    "digitorn-truncate": (Digitorn, {"strategy": "truncate"}),
    "digitorn-summarize": (Digitorn, {"strategy": "summarize"}),
    LOOP_GUARD: (KeepAll, {"stop_loops": True}),
}
_BASEAGENT_SWEEP = {"auto_compact_threshold": (0.5, 0.7, 0.85), "prune_protect": (10_000, 40_000)}
_DIGITORN_SWEEP = {"compression_trigger": (0.4, 0.6, 0.75), "keep_recent": (10, 30)}
_SWEEPS: dict[str, Mapping[str, tuple[float, ...]]] = {
    "mask": {"keep": (3, 10, 30)},
    "mask-batched": {"keep": (3, 10, 30), "batch": (10, 20, 40)},
    "cap-outputs": {"max_output_tokens": (500, 1_000, 2_500, 5_000, 10_000)},
    "baseagent": _BASEAGENT_SWEEP,
    "baseagent-by-step": _BASEAGENT_SWEEP,
    "digitorn-truncate": _DIGITORN_SWEEP,
    "digitorn-summarize": _DIGITORN_SWEEP,
}


def named(name: str) -> PolicyChoice:
    return PolicyChoice(name, {"name": name})


def settings_for(choice: PolicyChoice, agent: str | None) -> dict[str, Any]:
    own = choice.agents.get(agent or "", {})
    # Another policy's settings would mean nothing to this one.
    is_other = own.get("name", choice.settings.get("name")) != choice.settings.get("name")
    return dict(own) if is_other else {**choice.settings, **own}


def policy_names() -> list[str]:
    return [*POLICIES, *sorted(installed("policies").keys() - {*POLICIES, RECORDED})]


def build(settings: Mapping[str, Any]) -> Policy:
    """`name` is a policy's name, or a policy object. Raises `ValueError` with the cause."""
    name, stated = settings.get("name"), {k: v for k, v in settings.items() if k != "name"}
    if isinstance(name, Policy):
        policy, name = name, type(name).__name__
    elif isinstance(name, str) and name in policy_names():
        kind, preset = POLICIES.get(name, (None, {}))
        policy = kind(**preset) if kind else installed("policies")[name]
    else:
        raise ValueError(f"the policy's name must be one of {', '.join(policy_names())}")
    require_known(f"the policy {name}", stated, [each.name for each in fields(policy)])
    try:
        return msgspec.convert(vars(policy) | stated, type(policy)) if stated else policy
    except msgspec.ValidationError as error:
        raise ValueError(f"the policy {name} has a wrong setting: {error}") from None


def swept(choice: PolicyChoice) -> Iterator[PolicyChoice]:
    """The choice itself, and then its variations."""
    yield choice
    grid = _SWEEPS.get(str(choice.settings.get("name")), {})
    if not grid:
        return
    for values in product(*grid.values()):
        changes = dict(zip(grid, values, strict=True))
        if build(settings := {**choice.settings, **changes}) != build(choice.settings):
            label = ", ".join(f"{key}={value}" for key, value in changes.items())
            yield PolicyChoice(f"{choice.label} ({label})", settings, choice.agents)


def as_toml(settings: Mapping[str, Any]) -> str | None:
    """The settings as a `[policy]` table. A policy that was given as an object has none."""
    if isinstance(name := settings["name"], Policy):
        return None
    stated = {"name": name, **POLICIES.get(name, (None, {}))[1], **settings}
    shown = without_secrets(stated)
    note = [] if shown == stated else ["# The credentials in your settings are left out."]
    lines = (f"{key} = {_toml(value)}" for key, value in shown.items() if value is not None)
    return "\n".join(["[policy]", *note, *lines])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (
            f"{_toml(str(key))} = {_toml(each)}" for key, each in value.items() if each is not None
        )
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
