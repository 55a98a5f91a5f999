"""Secrets whose name stands near them, with no `=` or `:` between the two."""

import re
from collections.abc import Container, Iterator

from ctxrot_pipeline.privacy.redaction.names import SecretKind, kind_of
from ctxrot_pipeline.privacy.redaction.rules import (
    BLANKS,
    LINE_END,
    LINE_START,
    NEXT_LINE,
    QUOTE,
    VALUE,
    Rule,
)
from ctxrot_pipeline.privacy.redaction.settings import TextRange, is_literal, with_tail

_NAME = r"(?P<name>[\w./:@-]{1,100}+)"
_IN_QUOTES = rf"(?:{QUOTE})?{_NAME}(?:{QUOTE})?"
_SIGN = rf"(?:{QUOTE})? ?[:=] ?"
_BETWEEN_MEMBERS = rf",?(?:{NEXT_LINE}|{BLANKS})?"
_OTHER_MEMBER = rf"(?:(?:{QUOTE})?(?:type|description|sensitive)\b[^\n\\]{{0,200}}+{NEXT_LINE})"

PAIRS = (
    # Kubernetes, ECS, CloudFormation, .NET and the like.
    Rule(
        "value",
        rf"(?:[nN]ame|[kK]ey){_SIGN}{_IN_QUOTES}{_BETWEEN_MEMBERS}{_OTHER_MEMBER}?"
        rf"(?:{QUOTE})?(?:Parameter)?[vV]alue{_SIGN}(?:[|>][+-]?{NEXT_LINE})?{VALUE}",
    ),
    Rule(
        "<value>",
        rf"<name>{_NAME}</name>(?:{NEXT_LINE}|{BLANKS})?<value>(?P<secret>[^<]{{1,4096}}+)",
    ),
    Rule(
        "variable ",
        rf"variable {_IN_QUOTES} \{{{_BETWEEN_MEMBERS}{_OTHER_MEMBER}{{0,3}}"
        rf"default{BLANKS}= (?={QUOTE}){VALUE}",
    ),
    Rule("--value", rf"--name[ =]{_IN_QUOTES}(?: --[\w-]+ \w+){{0,2}} --value[ =]{VALUE}"),
    Rule(
        r"(?:define|env|property|setdefault|header|\.put|\.set|environ\.get)\(",
        r"(?:define|[eE]nv|Property|setdefault|[hH]eader|\.put|\.[sS]et|environ\.get)"
        rf"\( ?{QUOTE}{_NAME}{QUOTE}, ?(?={QUOTE}){VALUE}",
    ),
    # What code falls back on where a variable is not set.
    Rule(
        "env",
        rf"(?:env|ENV)(?:\.|(?:iron)?(?:\.get)?[(\[]{QUOTE})(?P<name>\w{{1,100}}+)"
        rf"(?:{QUOTE}[)\]])? (?:\|\||\?\?|\?:|or) (?={QUOTE}){VALUE}",
    ),
    # A flag and its value in a list of arguments.
    Rule("\"--|'--", rf"""["']--{_NAME}{QUOTE}, ?(?={QUOTE}){VALUE}"""),
    # Commands and directives that set what they name.
    Rule(
        "env |set |setx |config |define ",
        r"(?:ENV|SetEnv|setenv|setx|#define|(?:config|configure|secrets?|variables?) set|set(?= -)"
        rf"|git config)(?: --?[A-Za-z]{{1,12}}+){{0,3}}{BLANKS}{_IN_QUOTES}{BLANKS}"
        rf"(?:(?:--body|-b) )?(?!=){VALUE}",
    ),
)
# A table's row or a config file's line, or a value on the line below. The text may be prose.
LOOSE_PAIR = Rule(
    "pass|secret|token|key",
    rf"{LINE_START}(?P<name>[\w-]{{3,60}}+)(?::(?: [|>][+-]?)?{NEXT_LINE}|{BLANKS})"
    rf"(?P<secret>[\w+/][\w+/=!@#$%^&*.~-]{{5,4096}}+)(?={LINE_END})",
)
# For Polars: a Secret, or what a loose pair has to hold.
PAIR_HINT = r"kind.{0,9}secret|[\r\n\\\x22]|^[^A-Za-z]*[\w-]+\s+\S+\s*$"
_LETTER_AND_DIGIT = re.compile(r"(?=.{0,80}\d)(?=.{0,80}[A-Za-z])(?!.{0,80}\.[a-z]{1,4}$)(?!/)")
_SECRET_OBJECT = re.compile(rf"kind{_SIGN}(?:{QUOTE})?Secret\b")
_DATA = re.compile(rf"(?:\bdata|(?<=\\n)data|(?<=\\t)data|stringData)(?:{QUOTE})?:(?: ?\{{)?")
_ENTRY = re.compile(
    rf"{_BETWEEN_MEMBERS}(?:{QUOTE})?(?!(?:kind|type|metadata|apiVersion|immutable)\b)"
    rf"[\w.-]{{1,253}}+(?:{QUOTE})?: ?{VALUE}(?(quote)(?P=quote))"
)
_KINDS = re.compile(rf"kind{_SIGN}|---")


def paired_spans(text: str, hinted: Container[Rule]) -> Iterator[TextRange]:
    for rule in (*PAIRS, LOOSE_PAIR):
        if rule not in hinted:
            continue
        for pair in rule.pattern.finditer(text):
            name, value = last_word(pair["name"]), pair["secret"]
            if not (kind := kind_of(name)) or not is_literal(name, kind, value):
                continue
            if rule is LOOSE_PAIR and (
                kind is SecretKind.VAGUE or not _LETTER_AND_DIGIT.match(value)
            ):
                continue
            is_bare = "quote" in pair.groupdict() and not pair["quote"]
            yield with_tail(text, pair.span("secret")) if is_bare else pair.span("secret")
    if "Secret" in text and _SECRET_OBJECT.search(text):
        yield from _of_kubernetes(text)


def last_word(name: str) -> str:
    """Of `/shop/db_password`, `github.token` or `s3.secret.key`, the part that says what it is."""
    words = re.split(r"[./:]", name)
    return "_".join(words[-2:]) if words[-1] == "key" else words[-1]


def _of_kubernetes(text: str) -> Iterator[TextRange]:
    """Every value in the data of a Secret, whatever its name."""
    position = 0
    while data := _DATA.search(text, position):
        position, spans = data.end(), []
        while entry := _ENTRY.match(text, position):
            position = entry.end()
            spans.append(entry.span("secret"))
        # A manifest gives its kind before the data, and `kubectl get` gives it just after.
        before = [*_KINDS.finditer(text, max(data.start() - 1000, 0), data.start())][-1:]
        nearest = _KINDS.search(text, position, position + 40)
        marks = [nearest] if nearest and nearest[0] != "---" else before
        if any(_SECRET_OBJECT.match(text, mark.start()) for mark in marks):
            yield from spans
