"""What is noted of one stumble, for the advice to find those that recur."""

from enum import StrEnum

import msgspec


class Cause(StrEnum):
    MISSING_PROGRAM = "missing_program"
    MISSING_MODULE = "missing_module"
    MISSING_PATH = "missing_path"
    MISSING_SKILL = "missing_skill"
    UNKNOWN_COMMAND = "unknown_command"
    UNQUOTED = "unquoted"
    EMPTY_PATTERN = "empty_pattern"
    LINT_RULE = "lint_rule"
    COMPILER_RULE = "compiler_rule"
    FORMATTING = "formatting"
    UNCOMMITTED = "uncommitted"
    UNREACHABLE = "unreachable"
    OTHER_ERROR = "other_error"
    APPROVAL = "approval"
    SANDBOX = "sandbox"
    NO_NETWORK = "no_network"
    DENIED = "denied"
    HOOK = "hook"
    INSTRUCTION = "instruction"
    # No stumble: a code span that the agent's instruction file already speaks of.
    IN_THE_FILE = "in_the_file"


class Stumble(msgspec.Struct, omit_defaults=True):
    """Its texts are not yet redacted."""

    cause: Cause
    # Equal for stumbles of one lesson.
    key: str
    # What a line about it would name: a program, a command, a path or a rule's code.
    subject: str | None = None
    # The error's line, or the sentence that was typed.
    example: str | None = None
    # The call that passed soon after, its program, and what was different about it.
    worked: str | None = None
    worked_program: str | None = None
    fix: str | None = None
    # Whether the same command passed soon after, changed or not.
    passed_later: bool = False
    # How many of its thread's steps it took, with the repair.
    steps: int = 1


def as_cell(stumbles: list[Stumble]) -> str | None:
    return msgspec.json.encode(stumbles).decode() if stumbles else None
