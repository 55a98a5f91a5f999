"""`ctxrot-pipeline doctor`."""

import os
import platform

from ctxrot_pipeline.cli.flags import with_settings
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.views.terminal.printing import say


@with_settings("tokenizer")
def doctor(config: RunConfig) -> None:
    """Say what is ready on this machine, and how to mend the rest."""
    # DSPy would otherwise fetch a price list as it loads.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from ctxrot_pipeline.cli.readiness import checks

    say((f"ctxrot-pipeline {__version__} on Python {platform.python_version()}", "bold"))
    for check in checks(config):
        state = ("ready    ", "green") if check.is_ready else ("not ready", "yellow")
        say(f"  {check.subject:<15}", state, f"  {check.detail}")
    say("run works without any of them. The sandbox and keys are for deep analysis.")
