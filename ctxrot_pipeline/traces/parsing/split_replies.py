"""Undoing the ways in which writers make one model call look like several."""

from ctxrot_pipeline.traces.model import Step

# Claude Code's name for replies that it makes up without calling a model.
SYNTHETIC_MODEL = "<synthetic>"


def is_same_call(previous: Step, step: Step, after_user: bool) -> bool:
    """The opentraces tool writes a step for each line of a Claude Code reply, with its usage."""
    # Only a tool can put a user line in the middle of a reply.
    if after_user and not previous.tool_calls:
        return False
    return bool(step.usage.context_tokens) and _input_side(previous) == _input_side(step)


def merge_into(call: Step, part: Step) -> None:
    """Some writers repeat a reply's earlier blocks on each later line."""
    if part.text is not None:
        is_whole = call.text is None or part.text.startswith(call.text)
        call.text = part.text if is_whole else f"{call.text}\n{part.text}"
    if call.tool_calls and part.tool_calls:
        known = {each.call_id for each in call.tool_calls} - {None}
        part.tool_calls = [each for each in part.tool_calls if each.call_id not in known]
    call.tool_calls += part.tool_calls
    # Each line carries the counts so far.
    output, later_output = call.usage.output_tokens, part.usage.output_tokens
    if output is None or (later_output is not None and later_output > output):
        output = later_output
    is_later = (part.usage.context_tokens or 0) >= (call.usage.context_tokens or 1)
    if part.usage.other_passes or (is_later and not call.usage.other_passes):
        call.usage = part.usage
    call.usage.output_tokens = output
    call.cost_usd = part.cost_usd or call.cost_usd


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
