"""Running the RLM on one session."""

import inspect
import logging
import re
from datetime import UTC, datetime
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from ctxrot_pipeline.config import DeepSettings
from ctxrot_pipeline.core.display import printable_lines, without_surrogates
from ctxrot_pipeline.stages.deep import brief, checks
from ctxrot_pipeline.stages.deep.access import Endpoint
from ctxrot_pipeline.stages.deep.diagnosis import FORMAT_VERSION, Diagnosis
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.stages.deep.errors import AnalysisError
from ctxrot_pipeline.stages.deep.models import SubLM, ThrottledLM
from ctxrot_pipeline.stages.deep.sandbox import Sandboxes
from ctxrot_pipeline.stages.deep.throttle import Throttle
from ctxrot_pipeline.stages.deep.watch import Watch

_INPUT_TYPES = {"query": str, "session": dict, "metrics": dict, "findings": list, "growth": list}
# Loose, and read by us afterwards: DSPy drops a whole answer over one field that it can't parse.
_OUTPUT_TYPES: dict[str, Any] = {
    "report": str,
    "severity": str | None,
    "onset": int | str | None,
    "causes": list[str],
    "recommendations": list[str],
    "cited_steps": list[int | str],
    "quotes": list[str],
}
_LARGEST_STEP = 10**9
# How DSPy marks an answer that it had to ask for after the last round.
_FORCED = "Extract forced final output"


def _tidy_log(record: logging.LogRecord) -> bool:
    """DSPy logs the model's words as they are, and warns of sub-agents, which we don't offer."""
    message = record.getMessage()
    record.msg, record.args = printable_lines(message), None
    return "sub-agents are unavailable" not in message


logging.getLogger("dspy.predict.rlm").addFilter(_tidy_log)


def diagnose(
    dossier: Dossier,
    models: tuple[Endpoint, Endpoint],
    sandbox: list[str],
    settings: DeepSettings,
    throttle: Throttle,
    watch: Watch,
) -> Diagnosis:
    """Raises `AnalysisError` for whatever goes wrong."""
    sandboxes = Sandboxes(sandbox)
    try:
        main = ThrottledLM(models[0], settings, throttle, watch, dossier.redactor)
        sub = SubLM(models[1], settings, throttle, watch, dossier.redactor)
        rlm = _rlm(dossier, settings, sub, sandboxes)
        # The consent's own callbacks and adapter are for its agent, not for this.
        with (
            watch.running(sandboxes.kill),
            dspy.context(lm=main, callbacks=[], adapter=None, disable_history=False),
        ):
            answer = rlm(**dossier.inputs(settings.query))
        return _checked(answer, dossier, models, watch)
    except Exception as error:
        raise AnalysisError(watch.reason or throttle.stopped or _cause(error)) from None


def _rlm(dossier: Dossier, settings: DeepSettings, sub: ThrottledLM, sandboxes: Sandboxes) -> Any:
    fields = {
        name: (_INPUT_TYPES[name], dspy.InputField(desc=text))
        for name, text in brief.INPUTS.items()
    }
    fields |= {
        name: (_OUTPUT_TYPES[name], dspy.OutputField(desc=text))
        for name, text in brief.OUTPUTS.items()
    }
    if "interpreter_factory" in inspect.signature(dspy.RLM.__init__).parameters:
        by_version = {"max_iters": settings.max_iters, "interpreter_factory": sandboxes}
    else:
        by_version = {"max_iterations": settings.max_iters, "interpreter": sandboxes()}
    # The RLM shows its outputs' types but not their descriptions.
    answer = "\n".join(f"- {name}: {text}" for name, text in brief.OUTPUTS.items())
    return dspy.RLM(
        dspy.Signature(fields, f"{brief.INSTRUCTIONS}\n\n{answer}"),
        max_llm_calls=settings.max_calls,
        verbose=settings.verbose,
        tools=dossier.tools(),
        sub_lm=sub,
        **by_version,
    )


def _cause(error: BaseException) -> str:
    """Finds a request's own error, which DSPy wraps in one about parsing."""
    link: BaseException | None = error
    while link and not isinstance(link, AnalysisError):
        link = link.__cause__ or link.__context__
    if link:
        return str(link)
    if isinstance(error, AdapterParseError):
        return "The model's reply was not in the form that was asked for; it may have been cut off."
    return f"{type(error).__name__}: {error}"


def _severity(said: str | None) -> str:
    words = re.findall(r"[a-z]+", (said or "").lower())
    named = set(words) & set(brief.SEVERITIES)
    # "Not severe" and "mild to moderate" name no level.
    return words[0] if len(named) == 1 and words[0] in named else brief.UNCLEAR


def _steps(said: list[int | str | None]) -> list[int]:
    return [
        number
        for each in said
        for number in ([each] if isinstance(each, int) else checks.step_numbers(each or ""))
    ]


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_storable(each) for each in value]
    if isinstance(value, int):
        return min(max(value, -_LARGEST_STEP), _LARGEST_STEP)
    return without_surrogates(value) if isinstance(value, str) else value


def _checked(
    answer: Any, dossier: Dossier, models: tuple[Endpoint, Endpoint], watch: Watch
) -> Diagnosis:
    said = _storable({name: getattr(answer, name) for name in (*brief.OUTPUTS, "trajectory")})
    said["severity"], said["cited_steps"] = _severity(said["severity"]), _steps(said["cited_steps"])
    said["onset"] = next(iter(_steps([said["onset"]])), None)
    report, prose = (
        said["report"],
        "\n".join([said["report"], *said["causes"], *said["recommendations"]]),
    )
    marked = {
        "missing_sections": checks.missing_sections(report),
        "unknown_steps": checks.unknown_steps(
            [said["onset"], *said["cited_steps"]], prose, dossier.steps.height
        ),
        "unverified_quotes": checks.unverified_quotes(said["quotes"], report, dossier),
    }
    return Diagnosis(
        format_version=FORMAT_VERSION,
        session_id=dossier.session["session_id"],
        created_at=datetime.now(UTC).replace(microsecond=0),
        model=models[0].model,
        sub_model=models[1].model,
        failed_requests=watch.failed_requests,
        tokens=watch.tokens,
        cost_usd=watch.cost_usd if all(each.rates for each in models) else None,
        out_of_iterations=answer.final_reasoning == _FORCED,
        cost_is_bound=watch.cost_is_bound,
        **dossier.redactor.value(said | marked),
    )
