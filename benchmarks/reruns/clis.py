"""How each CLI is installed, set up and started. `agents/` has a file for each.

In those files, SERVER stands for the model's address, WORK for the working folder, and PYTHON and
HERE for this interpreter and this folder. In a tool's arguments, other capitals are an action's.
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from benchmarks.reruns.wires import Json, Tool

# A side call is one that is no step of any thread, and writes no summary.
Kind = Literal["main", "sub-agent", "summary", "side"]


class RerunError(Exception):
    """One agent could not be tried. The others still are."""


@dataclass(frozen=True)
class Cli:
    package: str
    wire: str
    # The prompt follows each of these.
    start: list[str]
    resume: list[str]
    traces: list[str]
    # Patterns that only the requests for a summary, or for a side call with tools, match.
    asks_for_summary: str
    tools: dict[str, Tool]
    # The files of its home folder. Settings are merged into the first.
    home: dict[str, Json]
    # A setting with which `tasks.repair` outgrows the context.
    small_context: Json
    asks_aside: str | None = None
    compact_command: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    # The calls that its traces leave out, as docs/formats.md says.
    unrecorded: list[Kind] = field(default_factory=list)
    # By how many tokens the part of the context that its traces leave out can change.
    unrecorded_change: int = 0
    # What `what_if` is checked on. The first must compact, since the other task runs with it.
    settings: list[str] = field(default_factory=list)
    shows_logs_with: tuple[str, ...] = ("shell",)
    turns_of_logs: int = 1


CLIS = {
    path.stem: msgspec.toml.decode(path.read_bytes(), type=Cli)
    for path in sorted(Path(__file__).with_name("agents").glob("*.toml"))
}


def install(cli: Cli, folder: Path, release: str = "latest") -> None:
    # Without --engine-strict, an old Node.js would get a release that it can't run.
    options = ["--prefix", str(folder), "--engine-strict", "--no-audit", "--no-fund"]
    command = ["npm", "install", *options, f"{cli.package}@{release}"]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise RerunError(f"npm could not install {cli.package}.")


def installed_version(cli: Cli, folder: Path) -> str:
    manifest = folder / "node_modules" / cli.package / "package.json"
    return str(json.loads(manifest.read_text())["version"])


def filled(text: str, values: dict[str, str]) -> str:
    return re.sub(r"\b[A-Z]+\b", lambda word: values.get(word[0], word[0]), text)


def merged(config: Json, change: Json) -> Json:
    both = {
        key: merged(config[key], value)
        for key, value in change.items()
        if isinstance(value, dict) and key in config
    }
    return config | change | both
