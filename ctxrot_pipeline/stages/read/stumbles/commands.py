"""The parts of a shell command that a lesson can name."""

import re
from functools import lru_cache
from itertools import dropwhile, takewhile

from ctxrot_pipeline.stages.read.tool_calls import shell_syntax

Words = list[str]

_SETTING = re.compile(r"\w+=.*|sudo|time|env|then|do|else|[{}!]", re.DOTALL)
_BESIDE_THE_WORK = {"cd", "echo", "printf", "pwd", "true", "export", "set", "source", ".", "sleep"}
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]{0,23}|-m")
_MOST_WORDS_OF_A_HEAD = 3
# After their subcommand, these take names of branches, files and packages.
_ONE_SUBCOMMAND = {"git", "go", "cargo", "pip"}
_CHECK = r"(?:test|lint|check|build|typecheck|type-check|check-types|format|fmt)"
# A list of what may be allowed, since no list of all that deletes or publishes could be complete.
_SAFE_TO_ALLOW = re.compile(
    rf"(?:(?:npm|pnpm|yarn|bun|mise)(?: run)? {_CHECK}(?::(?:unit|types|check|fix))?"
    rf"|(?:make|just) {_CHECK}|go (?:test|vet|build)|cargo (?:test|check|clippy|build|fmt)"
    r"|(?:python3? -m )?(?:pytest|mypy)|ruff (?:check|format)|tsc|golangci-lint run"
    r"|(?:swift|dotnet) (?:test|build)|git (?:add|commit|status|diff|log))(?= |$)"
)


@lru_cache(maxsize=256)
def simple_commands(text: str) -> list[Words]:
    """Of each pipeline only the first, since the others filter what it prints."""
    return [pipeline[0].words for pipeline in shell_syntax.parse(text) if pipeline[0].words]


def bare(words: Words) -> Words:
    return list(dropwhile(_SETTING.fullmatch, words))


def working_commands(text: str) -> list[Words]:
    commands = map(bare, simple_commands(text))
    return [words for words in commands if words and words[0] not in _BESIDE_THE_WORK]


def head(words: Words) -> str:
    """The program with its subcommands, such as `npm run lint`."""
    most = 2 if words[0] in _ONE_SUBCOMMAND else _MOST_WORDS_OF_A_HEAD
    return " ".join([words[0], *takewhile(_SUBCOMMAND.fullmatch, words[1:most])])


def safe_prefix(words: Words) -> str | None:
    """The start of a command that tests, checks, builds or commits, and does no more."""
    found = _SAFE_TO_ALLOW.match(" ".join(words))
    return found[0] if found else None
