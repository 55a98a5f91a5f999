"""`ctxrot-pipeline statusline`."""

import json
import shlex
import shutil
import sys
import sysconfig
from typing import Annotated

import typer

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.views.terminal.printing import console, say


@with_settings()
def statusline(
    config: RunConfig,
    setup: Annotated[
        bool, typer.Option("--setup", help="Print the setting for Claude Code, to paste.")
    ] = False,
) -> None:
    """Print a line for Claude Code's status line, from the JSON that it sends."""
    if setup or sys.stdin.isatty():
        say("Add this to ~/.claude/settings.json:", error=True)
        setting = {"type": "command", "command": _own_command(config)}
        console().out(json.dumps({"statusLine": setting}, indent=2))
    else:
        from ctxrot_pipeline.views.terminal.status import print_status_line

        print_status_line(lambda: config)


def _own_command(config: RunConfig) -> str:
    """With whole paths, since Claude Code starts in any folder and outside our environment."""
    script = shutil.which("ctxrot-pipeline", path=sysconfig.get_path("scripts"))
    program = [script] if script else [sys.executable, "-m", "ctxrot_pipeline"]
    settings = ["--config", str(config.config_file.absolute())] if config.config_file else []
    return shlex.join([*program, "statusline", *settings])
