"""`ctxrot-pipeline skill`."""

from pathlib import Path

import typer


def skill() -> None:
    """Print a SKILL.md that teaches Claude Code or Codex to ask these commands."""
    typer.echo(Path(__file__).with_name("SKILL.md").read_text("utf-8"), nl=False)
