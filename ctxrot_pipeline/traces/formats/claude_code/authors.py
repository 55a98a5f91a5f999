"""Claude Code's marks of who wrote a message in the user's role."""

from ctxrot_pipeline.traces.parsing.fields import Fields, first_of

# On a command's or a skill's body, a summary, and the plan that opens a session.
_CLIENTS_OWN = ("isMeta", "isCompactSummary", "planContent")


def was_typed(prompt: Fields) -> bool | None:
    """None where there is no mark, as in older versions."""
    origin = first_of(prompt.raw("origin"), "kind")
    if (
        any(map(prompt.raw, _CLIENTS_OWN))
        or origin not in (None, "human")
        or prompt.raw("promptSource") == "system"
        or prompt.raw("commandMode") not in (None, "prompt")
    ):
        return False
    return True if origin or prompt.raw("promptSource") == "typed" else None
