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
_PACKAGE_SCRIPT = (
    r"(?:npm|pnpm|yarn|bun|mise)(?: -s| --silent| -r| (?:--filter|workspace) [\w@/.-]{1,40})?"
    rf"(?: run)? {_CHECK}(?::(?:unit|types|check|fix|e2e|integration|coverage))?"
)
# These take any number of tasks, so `make test` is also the start of `make test deploy`.
TASK_RUNNER = re.compile(r"(?:make|just|mvn|gradle|xcodebuild|\./(?:mvnw|gradlew))\b")
_LAUNCHER = r"(?:(?:uv|poetry) run |(?:pnpm|bundle) exec |(?:npx|bunx|pnpm|yarn) |\.?venv/bin/)"
# A list of what may be allowed, since no list of all that deletes or publishes could be complete.
_SAFE_TO_ALLOW = re.compile(
    rf"(?:{_PACKAGE_SCRIPT}|{TASK_RUNNER.pattern} {_CHECK}"
    r"|go (?:test|vet|build)|cargo (?:test|check|clippy|build|fmt)|golangci-lint run"
    rf"|{_LAUNCHER}?(?:(?:python3? -m )?(?:pytest|unittest|mypy)|ruff (?:check|format)"
    r"|tsc|vitest|jest|eslint|playwright test|rspec)"
    r"|(?:swift|dotnet) (?:test|build)|git (?:add|commit|status|diff|log))(?= |$)"
)
_FILTERS = {"head", "tail", "grep", "rg", "sed", "cat", "tee", "wc", "sort", "uniq", "cut", "jq"}
# What deletes, or overrides a safeguard. That it worked is no reason to make it a habit.
_RISKY = re.compile(
    r"(?<![\w-])(?:rm|rmdir|shred|kill|pkill|sudo|chmod|chown)\b"
    r"| -[a-zA-Z]{0,3}[fDky][a-zA-Z]{0,3}\b"
    r"|\b(?:force|delete|publish|deploy|insecure)\b"
    r"|--(?:hard|yes|admin|prune|mirror|privileged|overwrite|no-(?:verify|check|gpg|sandbox)"
    r"|skip|ignore|allow|disable|break|unsafe|danger|trust|auto-approve)"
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


def hides_other_work(text: str) -> bool:
    """Whether it runs as root, or pipes into more than a filter."""
    return any(
        "sudo" in first.words or any(each.words and each.words[0] not in _FILTERS for each in rest)
        for first, *rest in shell_syntax.parse(text)
    )


def is_risky(command: str) -> bool:
    return bool(_RISKY.search(command))
