"""`ctxrot-pipeline doctor`."""

import os
import platform
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.views.terminal.printing import say

if TYPE_CHECKING:
    from ctxrot_pipeline.cli.readiness import Check


@with_settings("tokenizer")
def doctor(config: RunConfig) -> None:
    """Say what is ready on this machine, and how to mend the rest."""
    # DSPy would otherwise fetch a price list as it loads.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from ctxrot_pipeline.cli.agent_versions import agent_checks
    from ctxrot_pipeline.cli.readiness import checks

    say((f"ctxrot-pipeline {__version__} on Python {platform.python_version()}", "bold"))
    _show(checks(config))
    say("run works without any of them. The sandbox and keys are for deep analysis.")
    agents = list(agent_checks(config))
    say(("Coding agents", "bold") if agents else "No coding agent has traces in its usual place.")
    _show(agents)


def _show(checks: Iterable["Check"]) -> None:
    for check in checks:
        state = ("ready    ", "green") if check.is_ready else ("not ready", "yellow")
        say(f"  {check.subject:<19}", state, f"  {check.detail}")
