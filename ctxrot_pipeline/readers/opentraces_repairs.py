"""Undoing the two ways in which exporters make one model call look like several."""

from ctxrot_pipeline.trace import Step

# Claude Code's name for replies that it makes up without calling a model.
SYNTHETIC_MODEL = "<synthetic>"


def is_same_call(previous: Step, step: Step, after_user: bool) -> bool:
    """The opentraces tool writes a step for each line of a Claude Code reply, with its usage."""
    # Only a tool can put a user line in the middle of a reply.
    if after_user and not previous.tool_calls:
        return False
    return bool(step.usage.context_tokens) and _input_side(previous) == _input_side(step)


def merge_into(call: Step, part: Step) -> None:
    texts = [text for text in (call.text, part.text) if text is not None]
    call.text = "\n".join(texts) if texts else None
    call.tool_calls += part.tool_calls
    # Earlier lines carry the count so far.
    if part.usage.output_tokens is not None:
        call.usage.output_tokens = max(call.usage.output_tokens or 0, part.usage.output_tokens)


def is_failed_copy(previous: Step, step: Step, ended_the_session: bool) -> bool:
    """ctxrot fills a failed call with the one before it, and its export drops the error."""
    if step.tool_calls or step.text != previous.text or step.usage != previous.usage:
        return False
    if step.usage.context_tokens:
        # After a tool result, a real call would have read more tokens than the last one.
        return ended_the_session or bool(previous.tool_calls)
    return ended_the_session and step.text is not None


def _input_side(step: Step) -> tuple[int | None, ...]:
    usage = step.usage
    return usage.context_tokens, usage.cache_read_tokens, usage.cache_write_tokens
