"""Calls that had to ask for permission, or that a sandbox or a hook refused."""

import re

from ctxrot_pipeline.stages.read.signs import obstacles
from ctxrot_pipeline.stages.read.stumbles.commands import (
    Words,
    head,
    hides_other_work,
    safe_prefix,
    working_commands,
)
from ctxrot_pipeline.stages.read.stumbles.failures import lines_of, masked
from ctxrot_pipeline.stages.read.stumbles.model import Cause, Stumble
from ctxrot_pipeline.stages.read.tool_calls.steps import UnderstoodCall

_ASKED = re.compile(
    r"requested permissions to|requires? approval|Permission to use .{1,300} denied"
)
# Where nobody could be asked, Claude Code says "auto-denied" or gives a reason.
_DENIED_BY_RULE = re.compile(r"Permission to use .{1,300} has been denied\.")
_NO_NETWORK = re.compile(r"(?i)resolve host|name resolution|network is unreachable|getaddrinfo")


def asks_to_leave_sandbox(known: UnderstoodCall) -> bool:
    arguments = known.call.arguments
    return isinstance(arguments, dict) and (
        arguments.get("sandbox_permissions") == "require_escalated"
        or arguments.get("with_escalated_permissions") is True
    )


def is_blocked(known: UnderstoodCall) -> bool:
    return known.action.obstacle in (obstacles.HOOK, obstacles.SANDBOX) or bool(
        _ASKED.search((known.call.output or "")[:500])
    )


def stumbles_of_a_block(known: UnderstoodCall) -> list[Stumble]:
    """There is none if an unsafe command had to ask for permission, since asking is right."""
    commands = working_commands(known.action.command or "")
    subject = _without_arguments(commands[0]) if commands else known.call.name
    lines, obstacle = lines_of(known.call.output or ""), known.action.obstacle
    line = next((each for each in lines if obstacles.obstacle_in(each) == obstacle), None)
    if obstacle == obstacles.HOOK:
        return [Stumble(Cause.HOOK, f"{subject} {masked(line or '')}", subject, line)]
    if denial := next(filter(_DENIED_BY_RULE.search, lines), None):
        # Of several commands, the message doesn't say which one is denied.
        return [Stumble(Cause.DENIED, subject, subject, denial)] if len(commands) < 2 else []
    prefixes = list(map(safe_prefix, commands))
    if obstacle == obstacles.SANDBOX and not asks_to_leave_sandbox(known):
        subject = next(filter(None, prefixes), subject)
        cause = Cause.NO_NETWORK if any(map(_NO_NETWORK.search, lines)) else Cause.SANDBOX
        return [Stumble(cause, subject, subject, line)]
    if not all(prefixes) or hides_other_work(known.action.command or ""):
        return []
    return [
        Stumble(Cause.APPROVAL, prefix, prefix, f"It asked for permission to run {prefix}.")
        for prefix in dict.fromkeys(filter(None, prefixes))
    ]


def _without_arguments(words: Words) -> str:
    """Drops the arguments, so that `npm install` is one cause whichever package follows."""
    return head(words if words[1:2] in (["run"], ["-m"]) else words[:2])
