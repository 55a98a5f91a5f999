"""Naming the cause of a failed call, where a line of instructions could have prevented it."""

import re
from collections.abc import Iterator

from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.core.hints import Hints
from ctxrot_pipeline.stages.read.signs.failures import error_lines, is_specific, plain_ends
from ctxrot_pipeline.stages.read.stumbles.commands import Words, head, safe_prefix, working_commands
from ctxrot_pipeline.stages.read.stumbles.model import Cause, Stumble
from ctxrot_pipeline.stages.read.tool_calls.results import bare_start
from ctxrot_pipeline.stages.read.tool_calls.steps import UnderstoodCall

_LONGEST_LINE = 1000
_MOST_RULES = 10
# The shell says these whatever the exit status, which a pipe or `|| true` may have hidden.
_SHELL_COMPLAINT = Hints("not found|no matches found|unrecognized subcommand|bad pattern")
_NAME = r"[\w.+/-]{1,60}"
_MISSING_PROGRAM = re.compile(
    rf"command not found: ({_NAME})|(?<![^\s'])({_NAME})"
    r"(?:: (?:command )?not found$|' is not recognized as (?:an internal|the name))"
)
# A build starts these itself, so no command names them. Output can name no others.
_BUILD_TOOL = (
    r"(cc|gcc|[cg]\+\+|clang(?:\+\+)?|ld|cmake|make|ninja|rustc|cargo|go|javac?|tsc|node|protoc)"
)
_MISSING_BUILD_TOOL = re.compile(
    rf"(?:: {_BUILD_TOOL}: (?:[Cc]ommand )?not found|command not found: {_BUILD_TOOL}"
    rf"|^make\S{{0,5}}: {_BUILD_TOOL}: No such file or directory|linker `{_BUILD_TOOL}` not found"
    rf'|exec: "{_BUILD_TOOL}": executable file not found in .PATH.?)$'
)
# A name of more words than three could spell an instruction.
_MISSING_MODULE = re.compile(r"No module named '?((?:_?[a-zA-Z0-9]{1,15}+){1,3})'?$")
_MISSING_SKILL = re.compile(r"Unknown skill: ([\w:-]{1,40})")
_MISSING_PATH = re.compile(r"No such file or directory|(?:File|Path) does not exist|File not found")
_UNKNOWN_WORD = re.compile(
    r"(?i:(?:unrecognized|unknown|invalid|illegal|unexpected|no such) "
    r"(?:subcommand|command|option|flag|arguments?)|missing script|script not found"
    r"|no rule to make target)"
    r""":? ["'`]?([\w:-]{2,40})"""
)
_PATTERN = re.compile(r"(?:no matches found|bad pattern): (\S{1,500})")
_BARE_BRACKET = re.compile(r"syntax error near unexpected token `\('")
_PATH_WITH_BRACKET = re.compile(r"/\([\w.-]{1,40}\)")
_HINT_OF_THE_SHELL = Hints(
    "(?i)not found|recognized|no matches|bad pattern|unexpected|unknown |invalid |illegal "
    "|no such |missing script|no rule to"
)
_UNCOMMITTED = re.compile(r"You have unstaged changes|local changes .{0,40}would be overwritten")
_UNREACHABLE = re.compile(
    r"ssh: connect to host|Could not read from remote|(?<=denied \()publickey"
    r"|Authentication failed for|gh auth login|Cannot connect to the Docker daemon"
)
# Biome, markdownlint, Ruff and Flake8, ESLint, golangci-lint, Clippy and ShellCheck.
_LINT_RULE = re.compile(
    r" (lint/[a-z0-9]{1,15}/[a-zA-Z]{1,40})\b| (MD\d{3})/|\.pyi?:\d++:\d++: ([A-Z]{1,5}\d{3,4}) "
    r"|^([A-Z]{1,5}\d{3,4}) (?:\[\*\] )?[A-Z`]"
    r"|^ ++\d++:\d++ ++error .{1,300}?  ((?:@?[a-z-]{1,20}/)?[a-z]++(?:-[a-z]++){0,4})$"
    r"|\.go:\d++:\d++: .{1,300} \(([a-z]{3,16})\)$|-D (clippy::[a-z_-]{1,40})`|\^-* (SC\d{4})\b"
)
_COMPILER_RULE = re.compile(r"\berror(?: (TS\d{4,5}|CS\d{4}):|\[(E\d{4})\])")
_FORMATTING = re.compile(
    r"Formatter would have printed|File content differs from formatting|Code style issues found"
    r"|[Ww]ould reformat|File is not (?:properly formatted|`?gofu?mp?t)|^Diff in \S"
)
# An interpreter is among these, since what fails is the script that it runs.
_CHECKS = re.compile(
    r"test|spec|lint|check|build|\b(?:tsc|vet|make$|commit|python3?|node|bash)\b"
    r"|(?:^|/)(?:sh|zsh|dash|pwsh|ruby|perl|php|tsx|ts-node)(?: |$)"
)
_STATUS = re.compile(r"(?i)exit(?:ed)?(?: with)? (?:code|status)|^(?:Chunk ID|Wall time|Output):")
_VARYING = re.compile(r"""(?<!\S)[^\s/\\]*+[/\\]\S*+|'[^']*+'|"[^"]*+"|\b[0-9a-f]{7,}\b|\d++""")


def may_have_failed(known: UnderstoodCall) -> bool:
    if known.action.failed or _is_piped_check_with_errors(known):
        return True
    output = known.call.output if known.action.command else None
    return bool(output and _SHELL_COMPLAINT.found_in(output[:_LONGEST_LINE]))


def _is_piped_check_with_errors(known: UnderstoodCall) -> bool:
    """A pipe hides the exit status, so only a rule's code or the like shows that it failed."""
    text, output = known.action.command or "", known.call.output or ""
    if "|" not in text or ("error" not in output and "No module named" not in output):
        return False
    commands = working_commands(text)
    return bool(commands) and all(map(safe_prefix, commands)) and "git " not in text


def lines_of(output: str) -> list[str]:
    """A longer line is left out, since cutting it could leave half a secret unrecognised."""
    lines = dict.fromkeys(map(str.rstrip, plain_ends(output).split("\n")))
    return [line for line in lines if 0 < len(line) < _LONGEST_LINE]


def masked(line: str) -> str:
    return " ".join(_VARYING.sub("_", line).split())[:200]


def failures_of(known: UnderstoodCall, directory: str | None) -> list[Stumble]:
    """Failing tests and edits that miss are the normal course of work, and give none."""
    lines, text = lines_of(known.call.output or ""), known.action.command
    if text is None:
        return list(_of_a_tool(known, lines, directory))
    commands = working_commands(text)
    found = list(_of_the_shell(text, commands, lines))
    if commands and not found and (known.action.failed or _is_piped_check_with_errors(known)):
        found = list(_of_a_program(known, commands, lines, directory))
    first_of_each = {(each.cause, each.key): each for each in reversed(found)}
    return list(first_of_each.values())[-_MOST_RULES:]


def _of_the_shell(text: str, commands: list[Words], lines: list[str]) -> Iterator[Stumble]:
    """What an error names counts only if the command has it, as output may quote anything."""
    for line in filter(_HINT_OF_THE_SHELL.found_in, lines):
        if found := _MISSING_PROGRAM.search(line):
            program = found[1] or found[2]
            if any(words[0] == program for words in commands):
                yield Stumble(Cause.MISSING_PROGRAM, program, program, line)
        elif (found := _PATTERN.search(line)) and found[1][-8:] in text:
            is_meant = "*" in found[1] and not found[1].startswith("-")
            yield Stumble(Cause.EMPTY_PATTERN if is_meant else Cause.UNQUOTED, "", found[1], line)
        elif _BARE_BRACKET.search(line) and (found := _PATH_WITH_BRACKET.search(text)):
            yield Stumble(Cause.UNQUOTED, "", found[0], line)
        elif found := _UNKNOWN_WORD.search(line):
            for words in (each for each in commands if found[1] in each[1:]):
                subject = f"{head(words[: words.index(found[1], 1)])} {found[1]}"
                yield Stumble(Cause.UNKNOWN_COMMAND, subject, subject, line)


def _of_a_program(
    known: UnderstoodCall, commands: list[Words], lines: list[str], directory: str | None
) -> Iterator[Stumble]:
    only_looks = known.action.effect in (Effect.READ, Effect.SEARCH)
    for line in lines:
        if not only_looks and (found := _MISSING_BUILD_TOOL.search(line)):
            tool = found[found.lastindex or 0]
            yield Stumble(Cause.MISSING_PROGRAM, tool, tool, line)
            return
        elif _MISSING_PATH.search(line):
            named = [each.path for each in known.action.accesses]
            named = [path for path in named if path.rpartition("/")[2] in line]
            yield from _missing(named, line, directory)
        elif only_looks:
            continue
        elif found := _LINT_RULE.search(line):
            code = found[found.lastindex or 0]
            is_layout = code in ("gofmt", "gofumpt", "goimports", "prettier/prettier")
            cause, key = (Cause.FORMATTING, "") if is_layout else (Cause.LINT_RULE, code)
            yield Stumble(cause, key, code, line)
        elif found := _COMPILER_RULE.search(line):
            code = found[1] or found[2]
            yield Stumble(Cause.COMPILER_RULE, code, code, line)
        elif _FORMATTING.search(line):
            yield Stumble(Cause.FORMATTING, "", None, line)
        elif found := _MISSING_MODULE.search(line):
            yield Stumble(Cause.MISSING_MODULE, found[1], found[1], line)
        elif _UNCOMMITTED.search(line):
            yield Stumble(Cause.UNCOMMITTED, "", None, line)
            return
        elif found := _UNREACHABLE.search(line):
            yield Stumble(Cause.UNREACHABLE, found[0], found[0], line)
            return
    subject = head(commands[0])
    is_check = any(_CHECKS.search(head(words)) for words in commands)
    if known.action.failed and not only_looks and not is_check:
        errors = (line for line in lines if error_lines(line) and is_specific(line))
        said = [line for line in lines if bare_start(line) and not _STATUS.search(line)]
        if error := next(errors, said[0] if len(said) == 1 else None):
            yield Stumble(Cause.OTHER_ERROR, f"{subject} {masked(error)}", subject, error)


def _of_a_tool(known: UnderstoodCall, lines: list[str], directory: str | None) -> Iterator[Stumble]:
    action, name = known.action, known.call.name
    line = next(filter(bare_start, lines), "")
    if found := _MISSING_SKILL.search(line):
        if found[1] in (known.arguments or ""):
            yield Stumble(Cause.MISSING_SKILL, found[1], found[1], line)
    elif _MISSING_PATH.search(line):
        yield from _missing([each.path for each in action.accesses], line, directory)
    elif line and action.effect is Effect.OTHER:
        yield Stumble(Cause.OTHER_ERROR, f"{name} {masked(line)}", name, line)


def _missing(paths: list[str], line: str, directory: str | None) -> Iterator[Stumble]:
    if len(set(paths)) == 1:
        path = paths[0].removeprefix(f"{directory}/")
        # A path of many words could be a sentence.
        if path.count(" ") <= 1:
            yield Stumble(Cause.MISSING_PATH, path, path, line)
