"""`ctxrot-pipeline deep-analyze`."""

from dataclasses import replace
from typing import Any

import typer

from ctxrot_pipeline.cli import spending
from ctxrot_pipeline.cli.exits import CHECK_FAILED
from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.inputs import loaded, with_input
from ctxrot_pipeline.cli.options import JsonOption, SessionOption
from ctxrot_pipeline.config import DEFAULT_STORE, RunConfig
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import print_json, say

_DEEP = (
    *("query", "max_iters", "max_calls", "api_base", "env_file", "verbose"),
    *("rpm", "tpm", "time_limit", "dry_run", "budget_usd", "budget_tokens"),
)


@with_settings(
    *("inputs", "output", "tokenizer", "redaction.enabled", "cache"),
    *(f"deep.{name}" for name in _DEEP),
    renamed={"deep.model": "--model -m", "deep.sub_model": "--sub-model"},
)
def deep_analyze(
    config: RunConfig,
    session: SessionOption = None,
    api_key: spending.ApiKey = None,
    as_json: JsonOption = False,
    yes: spending.Yes = False,
) -> None:
    """Have a model diagnose one session from a sandbox. This sends it text, and costs money."""
    from ctxrot_pipeline.checking import checked
    from ctxrot_pipeline.privacy.earlier_output import diagnoses_folder
    from ctxrot_pipeline.stages.deep.consent import Consent
    from ctxrot_pipeline.stages.deep.diagnose import diagnose_session, require_ready, result_of
    from ctxrot_pipeline.stages.deep.sources import Sources
    from ctxrot_pipeline.stages.fleet.session_search import find_session
    from ctxrot_pipeline.views.fleet.sections.diagnoses import cost

    config = checked(with_input(config) if session else _with_named_input(config))
    if yes or spending.is_attended():
        config = spending.with_default_budget(config)
    consent = Consent(api_key, spending.approval(yes))
    require_ready(config, consent)
    with loaded(config) as fleet:
        key, sources = find_session(fleet, session), Sources.of_fleet(fleet)
        case = diagnose_session(key, sources, config, consent, diagnoses_folder(config))
    if case.status == "planned":
        say("Nothing was sent.")
    elif case.diagnosis is None:
        say(("No diagnosis: ", "bold red"), case.reason or "", error=True)
        if case.tokens:
            say(f"It cost {cost(case.cost_usd, case.tokens, case.cost_is_bound)}.", error=True)
        raise typer.Exit(CHECK_FAILED)
    elif as_json:
        print_json(result_of(case, config))
    else:
        _print(result_of(case, config))


def _with_named_input(config: RunConfig) -> RunConfig:
    """Whatever session is the latest in the usual places may be one that nobody meant to send."""
    if config.inputs:
        return config
    if not DEFAULT_STORE.exists():
        raise UsageError(
            "A deep analysis sends a session to a model, so name it with --session or --input."
        )
    return replace(config, inputs=(DEFAULT_STORE,))


def _print(result: dict[str, Any]) -> None:
    from ctxrot_pipeline.views.fleet.sections.diagnoses import cost
    from ctxrot_pipeline.views.session.diagnosis import doubts, opinion

    say((f"Diagnosed by {result['model']}, which can be wrong.", "dim"))
    for line in result["report"].expandtabs().splitlines():
        say((line, "bold" if line.startswith("#") else ""))
    say()
    say((f"The model says: {opinion(result)}.", "bold"))
    for doubt in doubts(result):
        say((doubt, "yellow"))
    spent = cost(result["cost_usd"], result["tokens"], result["cost_is_bound"])
    saved = f"Saved earlier, for {spent}; nothing was sent."
    say((saved if result["saved"] else f"It cost {spent}.", "dim"))
