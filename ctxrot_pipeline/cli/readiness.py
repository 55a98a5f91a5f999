"""What is ready on this machine, and how to mend the rest. It downloads and sends nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version

from ctxrot_pipeline.config import AUTO, DEFAULT_BUDGET_USD, GPT2, RunConfig
from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.flow.cluster import require_dask
from ctxrot_pipeline.flow.server import configured_server, require_server
from ctxrot_pipeline.llm import catalog
from ctxrot_pipeline.llm.tokens import prepare_counter, saved_counter
from ctxrot_pipeline.stages.deep.access import endpoints, require_access
from ctxrot_pipeline.stages.deep.errors import StopError
from ctxrot_pipeline.stages.deep.sandbox import find_deno, is_prepared

_OLDEST_PRICES_DAYS = 60


@dataclass(frozen=True)
class Check:
    subject: str
    is_ready: bool
    detail: str


def checks(config: RunConfig) -> Iterator[Check]:
    for subject, check in {
        "Prices": _prices,
        "Tokenizer": _tokenizer,
        "Sandbox": _sandbox,
        "Keys": _keys,
        "Prefect server": _server,
        "Dask": _dask,
    }.items():
        try:
            yield Check(subject, *check(config))
        except (UsageError, StopError) as error:
            yield Check(subject, False, str(error))


def _tokenizer(config: RunConfig) -> tuple[bool, str]:
    if config.tokenizer in (AUTO, GPT2) and not saved_counter():
        needs = "a trace without usage" if config.tokenizer == AUTO else "a run"
        return config.tokenizer == AUTO, (
            f"When {needs} first needs it, GPT-2's vocabulary is downloaded from huggingface.co. "
            "Offline, a token is 4 characters, unless --tokenizer names a tokenizer.json."
        )
    return True, prepare_counter(config.tokenizer, wait_seconds=0).name


def _prices(config: RunConfig) -> tuple[bool, str]:
    source, today = f"genai-prices {version('genai-prices')}", datetime.now(UTC).date()
    if (latest := catalog.latest_entry(today)) is None:
        return True, f"{source}, of unknown age."
    age = (today - latest).days
    detail = f"{source}, about {counted(age, 'day')} old: its latest dated entry is of {latest}."
    if age > _OLDEST_PRICES_DAYS:
        return False, f"{detail} For newer models, run: pip install --upgrade genai-prices"
    return True, detail


def _sandbox(config: RunConfig) -> tuple[bool, str]:
    deno = find_deno()
    if is_prepared():
        return True, f"{deno}, with Pyodide"
    return False, f"Deno is at {deno}. The first deep analysis downloads Pyodide from npm."


def _keys(config: RunConfig) -> tuple[bool, str]:
    models = endpoints(config, api_key=None)
    if lacking := [each.model for each in models if not (each.api_key or each.api_base)]:
        return (
            False,
            f"None was found for {lacking[0]}; set a variable such as OPENAI_API_KEY.",
        )
    require_access(models, replace(config.deep, budget_usd=DEFAULT_BUDGET_USD))
    return True, f"Found for {' and '.join(each.model for each in models)}, but not tried."


def _server(config: RunConfig) -> tuple[bool, str]:
    if (address := configured_server()) is None:
        return True, "None is configured, so serve starts its own. PREFECT_API_URL names another."
    require_server()
    return True, address


def _dask(config: RunConfig) -> tuple[bool, str]:
    require_dask()
    return True, "Installed."
