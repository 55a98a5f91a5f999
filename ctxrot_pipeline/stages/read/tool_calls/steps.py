"""A session's actions, step by step: which repeat the one before, and what came of each."""

import re
from collections import Counter
from itertools import chain, islice

import msgspec

from ctxrot_pipeline.config.tool_map import Effect
from ctxrot_pipeline.stages.read.tool_calls.calls import Action, Interpreter
from ctxrot_pipeline.stages.read.tool_calls.files import resolved
from ctxrot_pipeline.stages.read.tool_calls.results import outline, stable_text
from ctxrot_pipeline.stages.read.tool_calls.spelling import same_but_for_names
from ctxrot_pipeline.traces.model import Images, Session, Step, ToolCall

_CODE_BLOCK = re.compile(r"```[^\S\n]*\w*\n(.*?)(?:\n```|\Z)", re.DOTALL)
_RLM = "rlm"


class UnderstoodCall(msgspec.Struct):
    call: ToolCall
    action: Action
    spelling: str | None
    # As it is compared with the results of calls like it.
    result: str | None
    arguments: str | None


class StepActions(msgspec.Struct):
    calls: list[UnderstoodCall]
    # Equal for steps that do the same. None where that is unknown or not to be scored.
    spelling: str | None = None
    repeats_previous: bool | None = None
    # Whether it ran a tool or code, rather than only wrote a reply.
    acts: bool = False


def working_directory(session: Session) -> str | None:
    return resolved(session.working_directory or "", None)


def session_actions(
    session: Session, interpreter: Interpreter, has_content: bool
) -> list[StepActions]:
    """The tools that ran before any model call come first, and then each step."""
    directory = working_directory(session)
    groups = [session.early_tool_calls, *[step.tool_calls for step in session.steps]]
    made = list(chain.from_iterable(groups))
    meant = [interpreter.action(call, directory, has_content) for call in made]
    calls = [
        UnderstoodCall(call, action, action.spelling(), call.output, call.arguments_text())
        for call, action in zip(made, meant, strict=True)
    ]
    in_order = iter(calls)
    actions = [StepActions(list(islice(in_order, len(group)))) for group in groups]
    _stabilise_repeated(calls)
    pictures = {id(m.result_of): m.images for m in session.messages if m.images and m.result_of}
    for known in calls:
        known.result = _compared(known, pictures.get(id(known.call), ()))
    latest: dict[str, StepActions] = {}
    for step, own in zip(session.steps, actions[1:], strict=True):
        if has_content and step.scored and not step.failed:
            _spell(step, own, session.agent == _RLM)
        if own.spelling is not None:
            previous = latest.get(step.thread)
            own.repeats_previous = previous is not None and _is_same(previous, own)
            latest[step.thread] = own
    return actions


def _compared(known: UnderstoodCall, images: Images) -> str | None:
    if known.action.stopped_by:
        return None
    if images:
        return f"{known.result} {[image.digest for image in images]}"
    # An error without a word is still the same error.
    return "" if known.result is None and known.call.error and known.spelling else known.result


def _stabilise_repeated(calls: list[UnderstoodCall]) -> None:
    """Masks times and ids in results. That is slow, so only repeated calls get it."""
    if len(set(spellings := [call.spelling for call in calls])) == len(calls):
        return
    counts = Counter(spellings)
    repeated = [(c, c.result) for c in calls if c.result is not None and counts[c.spelling] > 1]
    # Results with different outlines stay different, so they need no masking either.
    outlines = {result: outline(result) for _, result in repeated}
    alike = Counter(outlines.values())
    stable: dict[str, str] = {}
    for call, result in repeated:
        if alike[outlines[result]] == 1:
            continue
        if result not in stable:
            is_status = bool(call.action.failed) or call.action.effect is Effect.WAIT
            stable[result] = stable_text(result, is_status)
        call.result = stable[result]


def _spell(step: Step, own: StepActions, writes_code: bool) -> None:
    # An RLM's action is its code, and any tool calls are that code's doing.
    if writes_code and (code := _CODE_BLOCK.findall(step.text or "")):
        own.spelling, own.acts = "\n".join(code).strip(), True
    elif own.calls:
        own.spelling, own.acts = (
            "\3".join(sorted([call.spelling or "" for call in own.calls])),
            True,
        )
    else:
        own.spelling = " ".join((step.text or "").split()) or None


def _is_same(previous: StepActions, step: StepActions) -> bool:
    if previous.spelling == step.spelling:
        return True
    if len(previous.calls) != 1 or len(step.calls) != 1:
        return False
    one, other = previous.calls[0].action, step.calls[0].action
    return (
        one.name == other.name
        and previous.calls[0].spelling == previous.spelling
        and same_but_for_names(one.arguments or {}, other.arguments or {})
    )
