"""`ctxrot-pipeline deep-analyze`."""

import json
from typing import Any

import typer

from ctxrot_pipeline.cli import spending
from ctxrot_pipeline.cli.exits import CHECK_FAILED
from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.cli.options import DbOption, JsonOption, SessionOption, with_store
from ctxrot_pipeline.cli.session import measured
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.terminal.printing import say

_DEEP = "query max_iters max_calls api_base env_file verbose rpm tpm time_limit dry_run"


@with_settings(
    *("inputs", "output", "tokenizer", "redaction.enabled"),
    *(f"deep.{name}" for name in (*_DEEP.split(), "budget_usd", "budget_tokens")),
    renamed={"deep.model": "--model -m", "deep.sub_model": "--sub-model"},
)
def deep_analyze(
    config: RunConfig,
    db: DbOption = None,
    session: SessionOption = None,
    api_key: spending.ApiKey = None,
    as_json: JsonOption = False,
    yes: spending.Yes = False,
) -> None:
    """Have a model diagnose one session from a sandbox. This sends it text, and costs money."""
    from ctxrot_pipeline.inputs.files import require_paths
    from ctxrot_pipeline.runtime.workspace import DIAGNOSES_FOLDER
    from ctxrot_pipeline.stages.deep.consent import Consent
    from ctxrot_pipeline.stages.deep.diagnose import diagnose_sessions, require_ready, result_of
    from ctxrot_pipeline.views.fleet.sections.diagnoses import cost

    config = with_store(config, db)
    require_paths(config.inputs)
    if yes or spending.is_attended():
        config = spending.with_default_budget(config)
    consent = Consent(api_key, spending.approval(yes))
    require_ready(config, consent)
    tables = measured(config, session)
    saved = config.output / DIAGNOSES_FOLDER
    plan, _ = diagnose_sessions(tables.sessions, tables, config, consent, saved)
    (case,) = plan.cases
    if case.status == "planned":
        say("Nothing was sent.")
    elif case.diagnosis is None:
        say(("No diagnosis: ", "bold red"), case.reason or "", error=True)
        if case.tokens:
            say(f"It cost {cost(case.cost_usd, case.tokens, case.cost_is_bound)}.", error=True)
        raise typer.Exit(CHECK_FAILED)
    elif as_json:
        print(json.dumps(result_of(case, config), indent=2))
    else:
        _print(result_of(case, config))


def _print(result: dict[str, Any]) -> None:
    from ctxrot_pipeline.views.fleet.sections.diagnoses import cost, doubts, opinion

    say((f"Written by {result['model']}, which can be wrong.", "dim"))
    for line in result["report"].expandtabs().splitlines():
        say((line, "bold" if line.startswith("#") else ""))
    say()
    say((f"The model says: {opinion(result)}.", "bold"))
    for doubt in doubts(result):
        say((doubt, "yellow"))
    spent = cost(result["cost_usd"], result["tokens"], result["cost_is_bound"])
    say(
        (
            f"Saved earlier, for {spent}; nothing was sent."
            if result["saved"]
            else f"It cost {spent}.",
            "dim",
        )
    )
