"""How each provider's prompt cache works. docs/policies.md names the sources."""

import re
from dataclasses import dataclass
from functools import lru_cache

SHORT_LIFETIME, LONG_LIFETIME = 300, 3600
_ANY_DISTANCE = 10**9


@dataclass(frozen=True)
class CacheRules:
    # The least that is promised, in seconds.
    lifetime: int = SHORT_LIFETIME
    # A shorter prefix is never cached.
    least_tokens: int = 1024
    # If set, only the end of an earlier request can be read, within so many blocks of this one's.
    look_back: int = 0
    # Nothing is cached unless the request asks for it.
    on_request: bool = False


def _anthropic(least_tokens: int) -> CacheRules:
    return CacheRules(SHORT_LIFETIME, least_tokens, look_back=20, on_request=True)


_BY_MODEL = (
    (re.compile(r"claude-(?:fable|opus-5|(?:sonnet|haiku)-5[-.]5|mythos-5)"), _anthropic(512)),
    (re.compile(r"haiku-4|opus-4[-.][56]"), _anthropic(4096)),
    (re.compile(r"claude.{0,40}haiku|opus-4[-.]7"), _anthropic(2048)),
    (re.compile(r"claude"), _anthropic(1024)),
    (re.compile(r"gpt-(?:5\.[6-9]|[6-9])"), CacheRules(1800, look_back=_ANY_DISTANCE)),
    (re.compile(r"gemini-[3-9]"), CacheRules(least_tokens=4096)),
    (re.compile(r"gemini"), CacheRules(least_tokens=2048)),
)


@lru_cache(maxsize=4096)
def cache_rules(model: str | None) -> CacheRules:
    name = (model or "").lower()
    return next((rules for pattern, rules in _BY_MODEL if pattern.search(name)), CacheRules())
