"""Which tools read, write, search, wait or run a shell, and where their paths are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Self

from ctxrot_pipeline.config.declaring import Names, setting


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    SEARCH = "search"
    WAIT = "wait"
    # A program or a tool that we know nothing of, so it may have changed any file.
    OTHER = "other"


def _names(help: str, defaults: str) -> Names:
    return setting(tuple(defaults.split()), help)


@dataclass(frozen=True)
class ToolMap:
    """Names take wildcards, and match whatever their letter case, `_` and `-`."""

    read: Names = _names(
        "Tools that read a file.",
        "read read_file read_text_file read_range view view_file open_file get_file_contents "
        "file_read notebook_read cat",
    )
    write: Names = _names(
        "Tools that write one.",
        "write edit multi_edit notebook_edit write_file edit_file create_file delete_file "
        "move_file file_write write_to_file replace replace_in_file str_replace search_replace "
        "apply_patch apply_diff insert_content write_patch patch create",
    )
    editor: Names = _names(
        "Tools that read when their `command` is `view`, and write otherwise.",
        "str_replace_editor str_replace_based_edit_tool text_editor file_editor",
    )
    search: Names = _names(
        "Tools that search.",
        "grep glob ls find list_dir list_directory list_files search_files search_file_content "
        "grep_search file_search codebase_search rg",
    )
    shell: Names = _names(
        "Tools that run a shell command.",
        "bash sh shell terminal execute_bash bash_command exec_command execute_command "
        "run_command run_shell_command run_terminal_cmd local_shell shell_command powershell",
    )
    wait: Names = _names(
        "Tools that wait.",
        "sleep wait* poll* *status bash_output task_output write_stdin read_bash",
    )
    read_commands: Names = _names("Programs that print a file.", "cat nl bat less more")
    write_commands: Names = _names(
        "Programs that write.", "tee cp mv rm touch truncate mkdir rmdir ln patch"
    )
    search_commands: Names = _names(
        "Programs that search.",
        "ls tree find fd wc stat file du diff cmp grep egrep fgrep rg ag awk jq sort uniq cut",
    )
    wait_commands: Names = _names("Programs that wait.", "sleep wait watch")
    path_arguments: Names = _names(
        "Arguments that hold paths.",
        "path paths file files file_path file_paths file_name notebook_path target_file "
        "absolute_path relative_path directory dir_path",
    )
    command_arguments: Names = _names(
        "Arguments that hold shell commands.", "command cmd keystrokes script"
    )
    ignored_arguments: Names = _names(
        "Arguments that don't make two calls different.",
        "request_id idempotency_key nonce correlation_id timestamp timeout timeout_ms "
        "explanation security_risk yield_time_ms justification",
    )
    system_paths: Names = _names(
        "Folders that are no drift from the project.",
        "/tmp /private /var /dev /proc /sys /etc /usr /bin /sbin /lib /lib64 /opt /nix /System "
        "/Library /Applications ~/.* /root/.* /home/*/.* /Users/*/.* /Users/*/Library "
        "*/site-packages "
        "*/node_modules */go/pkg */AppData *:/Windows",
    )

    def extended(self, added: Mapping[str, Sequence[str]]) -> Self:
        """A tool or program that is named anew loses the role that it had."""
        lists = {}
        for each in fields(self):
            rivals = next((group for group in _RIVALS if each.name in group), ())
            moved = {plain_name(name) for rival in rivals for name in added.get(rival, ())}
            kept = (name for name in getattr(self, each.name) if plain_name(name) not in moved)
            lists[each.name] = (*added.get(each.name, ()), *kept)
        return replace(self, **lists)


TOOL_ROLES = ("shell", "editor", "read", "write", "search", "wait")
COMMAND_ROLES = ("read_commands", "write_commands", "search_commands", "wait_commands")
_RIVALS = (TOOL_ROLES, COMMAND_ROLES)
_SEPARATORS = re.compile(r"[_\- ]")


def plain_name(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()
