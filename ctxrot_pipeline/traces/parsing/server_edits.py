"""What Anthropic's API removed from a context before the model read it."""

from ctxrot_pipeline.traces.model import Step
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History


def apply_server_edits(response: Fields, step: Step, history: History) -> None:
    """Call this before the step is added. The client's own history still holds everything."""
    if response.raw("context_management"):
        for edit in response.child("context_management").children("applied_edits"):
            # The count is of the whole request, so it includes what earlier calls lost.
            cleared = edit.count("cleared_tool_uses") or 0
            history.remove(history.results(step.thread)[:cleared])
    content, summaries = response.raw("content"), []
    blocks = content if isinstance(content, list) else []
    for each in blocks:
        if isinstance(each, dict) and each.get("type") == "compaction" and each.get("content"):
            summaries.append(str(each["content"]))
    passes = step.usage.other_passes
    if summaries or (passes and any(each.compacts for each in passes)):
        history.compact(step.thread)
        for summary in summaries:
            history.add_text("user", summary, step.thread)
