"""Asking before a deep analysis is paid for."""

import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.config import DEFAULT_BUDGET_USD, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import say

if TYPE_CHECKING:
    from ctxrot_pipeline.stages.deep.plan import Plan

ApiKey = Annotated[
    str | None, typer.Option(help="Else OPENAI_API_KEY or API_KEY, also in --env-file.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask before spending.")]


def is_attended() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def require_deep_for_dry_run(config: RunConfig) -> None:
    if config.deep.dry_run and not config.deep.enabled:
        raise UsageError("--dry-run shows what --deep would send, so give both.")


def with_default_budget(config: RunConfig) -> RunConfig:
    deep = config.deep
    if deep.budget_usd is None and deep.budget_tokens is None:
        deep = replace(deep, budget_usd=DEFAULT_BUDGET_USD)
    return replace(config, deep=deep)


def approval(yes: bool) -> Callable[["Plan"], bool]:
    def approves(plan: "Plan") -> bool:
        say(estimate(plan), error=True)
        if yes or not is_attended():
            return True
        # Polars' handler would otherwise hold Ctrl-C back until Enter.
        if sys.platform != "win32":
            signal.siginterrupt(signal.SIGINT, True)
        return typer.confirm("Go on?", err=True)

    return approves


def estimate(plan: "Plan") -> str:
    from ctxrot_pipeline.views.numbers import dollars

    settings, tokens = plan.settings, sum(case.likely_tokens for case in plan.to_send)
    limits = [
        dollars(settings.budget_usd),
        settings.budget_tokens and f"{settings.budget_tokens:,} tokens",
    ]
    at_most = " and ".join(str(limit) for limit in limits if limit)
    models = " and ".join(dict.fromkeys(each.model for each in plan.models))
    likely = dollars(plan.likely_usd) or f"{tokens:,} tokens"
    return (
        f"Text from {counted(len(plan.to_send), 'session')} would go to {models}, for roughly "
        f"{likely}{f', and at most {at_most}' * bool(at_most)}."
    )
