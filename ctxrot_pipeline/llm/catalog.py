"""Prices and context windows, from the data that genai-prices ships."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.model_names import plain_model
from ctxrot_pipeline.llm.rates import CACHE_RATES, Rates

_BEDROCK_ID = re.compile(r"([a-z]+\.)?anthropic\.")
_MODEL_SIZE = re.compile(r"(?<=[-:])\d+(?:\.\d+)?b\b")

_RESOURCE_PATH = re.compile(r"^(\w+/)?(projects/.*/|publishers/.*/)?models/")
_BEDROCK_ARN = re.compile(r"^(\w+/)*arn:aws:bedrock:[^/]*/")
_PROVIDER_COLON = re.compile(r"^(openai|anthropic|google[\w-]*|groq|bedrock|azure|openrouter):")
# Parts of a name that say how it is reached, and nothing of its price.
_ROUTING = re.compile(r"^litellm_proxy/|(?<=/)(responses|converse|invoke)/|\[1m\]$")
_ALIASES = {"gcp": "google", "az": "azure", "amazon": "aws", "moonshot": "moonshotai"}
_LOCAL_SERVERS = (
    *("ollama", "vllm", "hosted", "llama", "llamacpp", "llamafile", "lmstudio", "lm"),
    *("local", "localai", "localhost", "sglang", "mlx", "tgi", "docker", "xinference"),
)
# Clients of these are often pointed at other hosts, so their names say nothing of the price.
_MAKERS = ("openai", "anthropic", "google")
# They put regions and publishers in front of a model's own name.
_CLOUDS = ("aws", "azure", "google")
_SHOWN = {"aws": "bedrock"}
# OpenAI's windows include 128,000 tokens that only the output may use.
_INPUT_LIMITS = {400_000: 272_000, 1_050_000: 922_000}
# The catalogue lacks these, or has an earlier version's. They are Digitorn's figures.
_WINDOWS = {
    "deepseek-chat": 131_072,
    "llama-3.3-70b-versatile": 128_000,
    "mistral-large-latest": 128_000,
}
# From Anthropic's pricing page, for what the catalogue lacks.
_UNLISTED_TIERS = {("claude-opus-4-6", "fast"): 6.0, ("claude-opus-4-7", "fast"): 6.0}
REGION_FACTORS = {"us": 1.1}
_LATEST = datetime(2100, 1, 1, tzinfo=UTC)

ListedPrice = Decimal | TieredPrices | None


def context_window(model: str) -> int | None:
    """The most that the model can read."""
    info = _find(model)
    # Under another host's prefix the name may be that of an earlier version.
    host, _, name = model.lower().rpartition("/")
    if name in _WINDOWS and host in ("", "openai", "deepseek", "groq", "mistral"):
        return max(_WINDOWS[name], (info and info.context_window) or 0)
    if info is None or info.context_window is None:
        return None
    return (
        _INPUT_LIMITS.get(info.context_window, info.context_window)
        if "gpt-" in info.id
        else info.context_window
    )


@lru_cache(maxsize=65_536)
def rates(
    model: str, period: datetime, service_tier: str = "", region: str = ""
) -> tuple[Rates, ...]:
    """One entry a tier, from the lowest; none where the model has no price."""
    if (info := _find(model)) is None:
        return ()
    standard = _tiers(info.get_prices(period))
    listed = _tiers(info.get_prices(period, _asking_for(service_tier)))
    factor = (tier_factor(model, service_tier) or 1.0) if listed == standard else 1.0
    return tuple(each.times(factor * REGION_FACTORS.get(region, 1.0)) for each in listed)


@lru_cache(maxsize=4096)
def tier_factor(model: str, service_tier: str) -> float | None:
    """What a service tier costs against the standard one. None if that isn't known.

    The catalogue lists a tier only from the day on which it checked it, so the latest list is used.
    """
    if not service_tier or (info := _find(model)) is None:
        return 1.0
    standard, own = (_tiers(info.get_prices(_LATEST, _asking_for(t))) for t in ("", service_tier))
    if own != standard and standard and standard[0].input:
        return own[0].input / standard[0].input
    return _UNLISTED_TIERS.get((plain_model(info.id), service_tier))


@lru_cache(maxsize=4096)
def priced_as(model: str, provider: str | None) -> str:
    """The model's name with its host in front, where the trace names one that sets its prices."""
    host = _provider_id(provider or "")
    if host in _LOCAL_SERVERS or host not in (None, *_MAKERS):
        return (
            model
            if _provider_id(model.partition("/")[0]) == host
            else f"{_SHOWN.get(host or '', host)}/{model}"
        )
    return model


def rates_in_force(
    config: RunConfig, model: str, period: datetime, service_tier: str = "", region: str = ""
) -> tuple[Rates, ...]:
    """The config file's rates for the model or, where it has none, the catalogue's."""
    own = config.settings_for(model)
    if own.input is None or own.output is None:
        return rates(model, period, service_tier, region)
    cache = [getattr(own, name) for name in CACHE_RATES]
    # Where input is free, so is the cache.
    read, write, write_1h = (0.0 if each is None and not own.input else each for each in cache)
    return (Rates(0, own.input, read, write, write_1h, own.output, 0.0, 0.0),)


def makers_name(config: RunConfig, model: str) -> str | None:
    """The name whose price stands in for that of a model which its reseller doesn't list."""
    return None if rates_in_force(config, model, _LATEST) else _without_reseller(model)


def latest_entry(today: date) -> date | None:
    """The list has no date of its own, but a service tier's price starts on the day of its entry.

    A start on the first of a month is left out, since such changes are entered in advance.
    """
    models = (model for provider in get_snapshot().providers for model in provider.models)
    constraints = (each.constraint for model in models for each in model.price_variants or ())
    starts = (each.start_date for each in constraints if isinstance(each, StartDateConstraint))
    return max((day for day in starts if day <= today and day.day != 1), default=None)


@lru_cache(maxsize=4096)
def _without_reseller(model: str) -> str | None:
    *hosts, name = model.lower().split("/")
    # A name with a size is of open weights, whose price is the host's alone.
    if not hosts or _MODEL_SIZE.search(name) or set(map(_provider_id, hosts)) & {*_LOCAL_SERVERS}:
        return None
    if (info := _find(name)) is None or not rates(name, _LATEST):
        return None
    # Some entries match whatever follows, and would take a tuned or free copy for the original.
    matches_any_ending = info.is_match(f"{name}-tuned")
    is_the_original = not matches_any_ending or plain_model(info.id).startswith(plain_model(name))
    return name if is_the_original else None


@lru_cache(maxsize=4096)
def _find(model: str) -> ModelInfo | None:
    # Not retried without the prefix: another host's price is at best an estimate.
    name = _RESOURCE_PATH.sub("google/", _BEDROCK_ARN.sub("aws/", _ROUTING.sub("", model)))
    prefix, _, name = _PROVIDER_COLON.sub(r"\1/", name).partition("/")
    if not name:
        prefix, name = "aws" if _BEDROCK_ID.match(prefix) else "", prefix
    provider = _provider_id(prefix) or prefix
    for each in dict.fromkeys((name, name.rpartition("/")[2] if provider in _CLOUDS else name)):
        with suppress(LookupError):
            info = get_snapshot().find_provider_model(each, None, provider or None, None)[1]
            # The catalogue matches by prefix, and would take a small local model for its namesake.
            if all(size in info.id.lower() for size in _MODEL_SIZE.findall(each.lower())):
                return info
    return None


def _provider_id(name: str) -> str | None:
    """The catalogue's id for a provider, as LiteLLM, OpenTelemetry or an SDK spells it."""
    words = re.split(r"[._ -]", name.lower())
    if words[0] in _LOCAL_SERVERS:
        return words[0]
    for each in filter(None, (name, _ALIASES.get(words[0]), words[0], "-".join(words[:2]))):
        with suppress(LookupError):
            return get_snapshot().find_provider(None, each, None).id
    return None


def _asking_for(service_tier: str) -> dict[str, str] | None:
    # Providers file their service tiers under different names.
    return (
        dict.fromkeys(("service_tier", "speed", "processing"), service_tier)
        if service_tier
        else None
    )


def _tiers(price: ModelPrice) -> tuple[Rates, ...]:
    fresh, output = price.input_mtok, price.output_mtok
    if fresh is None or output is None:
        return ()
    read = _or_else(price.cache_read_mtok, fresh)
    write = _or_else(price.cache_write_mtok, fresh)
    prices = (fresh, read, write, _or_else(price.cache_write_1h_mtok, write), output)
    starts = {
        tier.start for each in prices if isinstance(each, TieredPrices) for tier in each.tiers
    }
    return tuple(
        Rates(
            above,
            *(
                _in_tier(each, above)
                for each in (*prices, price.requests_kcount, price.web_searches_kcount)
            ),
        )
        for above in sorted({0, *starts})
    )


def _or_else(price: ListedPrice, fallback: ListedPrice) -> ListedPrice:
    return fallback if price is None else price


def _in_tier(price: ListedPrice, above: int) -> float:
    if isinstance(price, TieredPrices):
        reached = [tier.price for tier in price.tiers if tier.start <= above]
        return float(reached[-1] if reached else price.base)
    return float(price or 0)
