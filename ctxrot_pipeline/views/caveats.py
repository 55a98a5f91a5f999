"""What the figures of a loaded fleet may lack, for the commands that write no report."""

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.problems import Severity
from ctxrot_pipeline.core.tables import problems_in
from ctxrot_pipeline.stages.fleet.fleet import Fleet


def input_caveats(fleet: Fleet) -> list[str]:
    caveats = []
    if fleet.filtered_sessions and fleet.sessions.is_empty():
        caveats.append(
            f"The filters leave none of the {counted(fleet.filtered_sessions, 'session')}. "
            "`usage --by project`, `--by agent` or `--by model` lists the names."
        )
    errors = fleet.problems.filter(severity=Severity.ERROR.value)
    for first in problems_in(errors.head(1)):
        count = counted(int(errors["count"].sum()), "error")
        caveats.append(f"The input has {count}, such as {first.location}: {first.message}")
    if reason := fleet.counter.fallback_reason:
        # A failed download may name a proxy's password.
        reason = fleet.config.redaction.redactor().text(reason)
        caveats.append(f"Text was counted as characters / 4, since {reason}.")
    return caveats
