"""Asking before a deep analysis is paid for."""

import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ctxrot_pipeline.config import DEFAULT_BUDGET_USD, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import say

if TYPE_CHECKING:
    from ctxrot_pipeline.stages.deep.plan import Plan

ApiKey = Annotated[str | None, typer.Option(help="Else OPENAI_API_KEY, or API_KEY with API_BASE.")]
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
        for line in _described(plan):
            say(line, error=not plan.settings.dry_run)
        if yes or plan.settings.dry_run or not is_attended():
            return True
        # Polars' handler would otherwise hold Ctrl-C back until Enter.
        if sys.platform != "win32":
            signal.siginterrupt(signal.SIGINT, True)
        return typer.confirm("Go on?", err=True)

    return approves


def _described(plan: "Plan") -> Iterator[str]:
    """What would be sent, where to, and for how much."""
    from ctxrot_pipeline.views.numbers import dollars

    yield f"Text from {counted(len(plan.to_send), 'session')} would go to:"
    yield from dict.fromkeys(f"  {each.model} at {each.shown_address}" for each in plan.models)
    if not plan.to_send:
        return
    for case in plan.to_send:
        steps = counted(case.steps, "step")
        yield f"Session {case.session_id}: {steps} and {case.text_tokens:,} tokens of text."
    tokens = sum(case.likely_tokens for case in plan.to_send)
    likely = dollars(plan.likely_usd) or f"{tokens:,} tokens"
    limits = [dollars(plan.settings.budget_usd)]
    if plan.settings.budget_tokens:
        limits.append(f"{plan.settings.budget_tokens:,} tokens")
    if at_most := " and ".join(filter(None, limits)):
        yield f"That would cost roughly {likely}, and at most {at_most}."
    else:
        yield f"That would cost roughly {likely}."


def require_named_input(config: RunConfig) -> None:
    if config.deep.enabled and not config.inputs:
        raise UsageError("A deep analysis sends traces to a model, so name them with --input.")
