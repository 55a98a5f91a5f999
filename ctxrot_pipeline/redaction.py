"""Finding secrets in text. Every look ahead is bounded, so no pattern is slow."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

REDACTED = "[REDACTED]"

# In JSON within JSON, a line starts after the two characters `\n`.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_SECRET_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private|secret|signing)[_-]?key"
    r"|token|authorization|cookie)"
)
_VALUE = r"""(?P<secret>\\?"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"'\\]{1,4096})"""
# Where a pattern has the group `secret`, only that part goes.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r".*?(?:-----END [A-Z ]{0,40}-----|\Z)",
        _START
        + r"(?:[spr]k[-_](?=[\w-]{0,200}[\dA-Z])[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
        r"|glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
        r"|(?:hf|gsk|npm|r8|whsec)_[A-Za-z0-9]{24,}|(?:xai|pplx|pypi|tvly)-[\w-]{30,}"
        r"|ya29\.[\w.-]{20,}|SG\.[\w-]{16,64}\.[\w-]{16,}|eyJ[\w-]{8,2048}\.eyJ[\w-]+\.[\w-]*)",
        r"(?:Bearer|bearer|(?i:authorization)\W{1,5}(?:Basic|Token)) (?P<secret>[\w.~+/=-]{12,})",
        r"://[^\s/:@]{0,256}:(?P<secret>[^\s/]{1,256})@",
        r"hooks\.slack\.com/services/(?P<secret>[\w/]+)",
        # An environment line.
        _START + r"[A-Z0-9_]{0,60}(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|_PWD|CREDENTIALS?|_DSN)"
        r"(?:_[A-Z0-9_]{1,40})? ?= ?" + _VALUE,
        # A setting, a header or a parameter. Code such as `token = next(tokens)` is left.
        rf"""(?i){_SECRET_NAME}\\?["']? ?[:=] ?"""
        r"""(?P<secret>\\?"[^"\n]{4,4096}"|'[^'\n]{4,4096}'"""
        r"""|(?=[^\s"'\\&,;(]{0,200}[\d!@#$%^*])[^\s"'\\&,;()\[]{6,4096}+(?![(\[]))""",
        r"(?i)(?:--?passw(?:or)?d[ =]|passw(?:or)?d(?:=|: ))(?P<secret>[^\s\"'\\&,;()]{4,256})",
        r"(?:(?<![\w.+\\-])|(?<=\\[nrt]))[\w.+-]{1,64}@[A-Za-z0-9-]{1,63}"
        r"(?:\.[A-Za-z0-9-]{1,63}){0,8}\.[A-Za-z]{2,24}\b",
    )
]
_QUOTE = re.compile(r"""\\?"|'""")
_SECRET_KEY = re.compile(rf"(?i){_SECRET_NAME}$")
# A shorter one, such as the "none" given to a local server, would blank ordinary words.
_SHORTEST_LITERAL = 8


class Redactor:
    def __init__(
        self,
        patterns: Iterable[str] = (),
        literals: Iterable[str | None] = (),
        built_in: bool = True,
    ) -> None:
        exact = (re.escape(text) for text in literals if text and len(text) >= _SHORTEST_LITERAL)
        self._own, self._built_in = [*exact, *patterns], built_in

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [*map(re.compile, self._own), *(_PATTERNS if self._built_in else ())]

    def text(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(_blanked, text)
        return text

    def value(self, value: Any) -> Any:
        """Every string of a JSON value. JSON within a string stays JSON."""
        if isinstance(value, dict):
            return {
                self.text(key) if isinstance(key, str) else key: REDACTED
                if self._is_secret(key, each)
                else self.value(each)
                for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(each) for each in value]
        if not isinstance(value, str):
            return value
        if value.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                redacted = self.value(parsed := json.loads(value))
                return value if redacted == parsed else json.dumps(redacted)
        return self.text(value)

    def _is_secret(self, key: Any, value: Any) -> bool:
        return (
            self._built_in
            and isinstance(value, str)
            and bool(value and _SECRET_KEY.search(str(key)))
        )


def _blanked(match: re.Match[str]) -> str:
    if not match[0]:
        return ""
    if match.groupdict().get("secret") is None:
        return REDACTED
    start, end = match.span("secret")
    quote = _QUOTE.match(match["secret"])
    marks = quote[0] if quote else ""
    before, after = match.string[match.start() : start], match.string[end : match.end()]
    return f"{before}{marks}{REDACTED}{marks}{after}"
