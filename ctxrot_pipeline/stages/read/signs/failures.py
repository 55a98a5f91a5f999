"""Telling from its output that a test or build failed, and what failed."""

import re
from collections.abc import Iterator

from ctxrot_pipeline.core.hints import Hints

_CHECKS = re.compile(
    r"(?:tests?|lint|check|(?<![a-z])(?:jest|rspec|tox|build|compile|make|vet|tsc|cargo|mvnw?"
    r"|gradlew?|mypy|ruff|ci))(?![a-z])"
)
# The runners of Go, pytest, unittest, Rust, Jest, Vitest, Playwright, Bun, RSpec, Mocha, .NET and
# Gradle, each with the test's name.
_FAILED_TEST = re.compile(
    r"^[^\S\n]*+(?:--- FAIL: (\S+)|FAILED (\S+::\S+)|(?:FAIL|ERROR): (\w+ \(\S+\))"
    r"|test (\S+) \.\.\. FAILED|FAIL +(\S+\.(?:test|spec)\.\w+.*)"
    r"|\d++\) \[[\w -]++\] \u203a \S++ \u203a (.{1,200})"
    r"|\d++\) (?:[^\n]{1,200}\n {5,40}+){1,8}?([^\n]{1,200}):$"
    r"|\(fail\) ([^\[\n]{1,200})|rspec \S++ # (.{1,200})"
    r"|Failed (\w++\.\S++) \[|(\w++ > .{1,200}) FAILED$)",
    re.MULTILINE,
)
_FAILED_RUN = re.compile(
    r"^(?:FAIL(?:ED)?\b|=* ?\d+ (?:failed|errors?)\b.* in \d"
    r"|[^\S\n]*+Tests?(?: Files| Suites)?:? +[1-9]\d* failed"
    r"|test result: FAILED|error(?:\[E\d+\]:|: could not compile)|\S+:? (?:- )?error TS\d+"
    r"|(?:vet: )?\S+\.go:\d+:\d+: |.{0,8}BUILD FAIL|make.{0,4}: \*\*\* |npm (?:ERR!|error)"
    r"|panic: |Found [1-9]\d* errors?|[^\S\n]*+[1-9]\d* (?:failing|fail(?:ed)?$)"
    r"|\u2716 \d++ problems? \([1-9]|FAILURES!|Failed! |Build FAILED|\*\* (?:BUILD|TEST) FAILED"
    r"|\d++ (?:examples|tests|runs), (?:\d++ assertions, )?[1-9]\d*+ failures?|Failed to compile)",
    re.MULTILINE,
)
_ERROR_LINE = re.compile(
    r"^.{0,120}?(?:\b(?:error|fatal|panic|FAIL(?:ED)?)\b ?[:\[]|\w(?:Error|Exception)\b:"
    r"|\.go:\d+:\d+:).{8,}",
    re.MULTILINE | re.IGNORECASE,
)
_CLOSING_LINE = re.compile(
    r"exit(?:ed)?(?: with)? (?:code|status)|(?:task|command|script|build|tests?) failed"
    r"|make.{0,4}: |could not compile|failed to push|npm err",
    re.IGNORECASE,
)
_ERROR_HINT = Hints(r"(?i)(?:error|fatal|panic|fail|failed) ?[:\[]|exception:|\.go:")
_VARYING = re.compile(r"\b[0-9a-f]{7,}\b|\d+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mAK]")
# A runner's verdict is near one end of its output.
_END = 6000


def hides_a_failure(command: str, output: str) -> bool:
    """Whether a check failed though its status says not, as with `go test | tail`."""
    first_line = next((line for line in command.split("\n") if not line.startswith("#")), "")
    if not _CHECKS.search(first_line):
        return False
    return bool(_FAILED_RUN.search(ends := plain_ends(output)) or _FAILED_TEST.search(ends))


def failure_signature(output: str) -> str | None:
    """The failing tests, the last error, or all that a failed check said; without numbers."""
    ends = plain_ends(output)
    tests = {test[test.lastindex or 0] for test in _FAILED_TEST.finditer(ends)}
    if named := " ".join(sorted(tests)) or next(reversed(error_lines(ends)), None):
        return named
    return _VARYING.sub("0", ends) if _FAILED_RUN.search(ends) else None


def is_specific(signature: str) -> bool:
    """A runner's closing line is the same whatever went wrong."""
    return not _CLOSING_LINE.search(signature[:200])


def failure_start(output: str) -> int:
    """Where the line begins that names the first failing test, or else the first error."""
    names_a_test = "FAIL" in output or "ERROR" in output
    first = (names_a_test and _FAILED_TEST.search(output)) or next(_errors_in(output), None)
    return first.start() if first else 0


def error_lines(text: str) -> list[str]:
    return [plain_line(line[0]) for line in _errors_in(plain_ends(text))]


def _errors_in(text: str) -> Iterator[re.Match[str]]:
    """Finds the lines that report an error."""
    if not _ERROR_HINT.found_in(text):
        return
    start = 0
    for line in text.split("\n"):
        if _ERROR_HINT.found_in(line) and (found := _ERROR_LINE.match(text, start)):
            yield found
        start += len(line) + 1


def plain_line(line: str) -> str:
    return " ".join(_VARYING.sub("0", line[:200]).split())


def plain_ends(text: str) -> str:
    """The start and the end of a long output, without colours."""
    ends = text if len(text) <= 2 * _END else f"{text[:_END]}\n{text[-_END:]}"
    return _COLOUR.sub("", ends)
