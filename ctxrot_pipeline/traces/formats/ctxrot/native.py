"""ctxrot's native JSONL, whose records are the rows that its store holds for a session.

Our recorder and our exports add fields to those rows; docs/export.md lists them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import starmap, zip_longest
from typing import Annotated, Any, get_args

import msgspec

from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import (
    NATIVE_RANK,
    adapt_tool_call,
    prompt_parts,
    sub_query_thread,
)
from ctxrot_pipeline.traces.model import (
    MAIN_THREAD,
    Image,
    Pass,
    Purpose,
    Session,
    Step,
    ToolCall,
    by_arrival,
    key_of_id,
)
from ctxrot_pipeline.traces.parsing.chat_content import ROLES
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.threads import Conversations
from ctxrot_pipeline.traces.parsing.usage import Dialect
from ctxrot_pipeline.traces.reader import RecordReader, UnusableRecordError
from ctxrot_pipeline.traces.store.prompts import prompts_of

FORMAT = "ctxrot-native"

_USAGE = Dialect(
    {
        "input": "prompt_tokens",
        "output": "completion_tokens",
        **{
            role: f"{role}_tokens"
            for role in ("cache_read", "cache_write", "cache_write_1h", "reasoning")
        },
        "web_searches": "web_searches",
    },
    watched="*_tokens",
)
_LARGEST_SCORE = 1e18
# The recorder's name for a module that runs beside another, or within a tool.
_BRANCH = "sub-agent"
# The formats of stores and of earlier exports.
_UNSORTED = (None, 1, 2, 3)
_IMAGE_ROWS = list[tuple[Annotated[int, msgspec.Meta(ge=0, le=10**12)], ...]]
_PURPOSES = {name: name for name in get_args(Purpose)}


def _recognises(value: Any) -> bool:
    return isinstance(value, dict) and "lm_calls" in value and "session" in value


def read_rows(record: Fields, format_name: str = FORMAT, rank: int = NATIVE_RANK) -> Session:
    if not isinstance(record.raw("lm_calls"), list):
        raise UnusableRecordError("its lm_calls is not an array")
    session = _session(record, format_name)
    rows = list(record.children("lm_calls"))
    session.prompts = partial(_prompts, rows)
    tools: dict[int | None, list[Fields]] = defaultdict(list)
    for row in record.children("tool_calls"):
        tools[row.count("after_seq")].append(row)
    history, conversations = History(session), Conversations(session)
    # Since format 4, the threads of our exports are conversations already.
    has_branches = session.dspy and first_of(record.raw("ctxrot_pipeline"), "format") in _UNSORTED
    branches: dict[str, str | None] = {}
    numbers: dict[int | None, int] = {}
    caller: Step | None = None
    for row, prompt in zip(rows, session.prompts(), strict=True):
        step = _step(row, session)
        step.parent_step = numbers.get(row.count("parent_seq"))
        if prompt is None and row.raw("prompt_edits") is not None:
            message = "The prompt builds on a call that the store has lost, so it is unknown."
            row.note(Code.DAMAGED_STORE, message, Severity.WARNING)
        parts, branch = prompt_parts(prompt, row), step.thread
        if has_branches:
            conversations.place(step, parts)
            if branch == MAIN_THREAD or branch.startswith(_BRANCH):
                branches[branch] = None
        if row.flag("after_compaction"):
            history.compact(step.thread)
        _add_inputs(history, row.children("inputs"), step.thread)
        number = history.add_call(step, parts)
        if (seq := row.count("seq")) is not None:
            numbers[seq] = number
        # ctxrot files a tool under the latest call, but no sub-query of its has ever called one.
        if caller is None or branch == MAIN_THREAD or row.raw("thread"):
            caller = step
        for call in (_tool_call(tool, caller.text, session) for tool in tools.pop(seq, [])):
            caller.tool_calls.append(call)
            # What an RLM's tool returns goes to its code, not into its context.
            if caller.source.get("call_type") != "action":
                history.add_result(call, caller.thread)
    session.early_tool_calls = [
        _tool_call(t, None, session) for each in tools.values() for t in each
    ]
    _add_inputs(history, record.child("session").children("unread_inputs"), MAIN_THREAD)
    session.precedence = precedence(rank, len(session.steps), session.terminal_state)
    stated_end = session.ended_at
    history.finish()
    conversations.name(branches)
    # Here no end means that the session is unfinished.
    session.ended_at = stated_end
    _restore_images(record.child("session"), session)
    return session


def precedence(rank: int, calls: int, terminal_state: str | None) -> tuple[int, int]:
    """A session only grows, so of two copies the longer is the later."""
    return rank, 2 * calls + (terminal_state is not None)


def _session(record: Fields, format_name: str) -> Session:
    row = record.child("session")
    session_id = row.name("id")
    if session_id is None:
        raise UnusableRecordError("its session has no id")
    state, dspy = row.name("terminal_state"), row.flag("dspy") is not False
    tags, ran_out = _embedded(row, "tags_json"), row.raw("out_of_iterations")
    return Session(
        session_id,
        format_name,
        record.location,
        row.text("session_key") or key_of_id(session_id),
        agent=row.name("mode") or ("dspy-agent" if dspy else None),
        model=row.name("model"),
        started_at=row.time("started_at"),
        ended_at=row.time("ended_at"),
        success=_success(record),
        score=_score(row),
        purpose=_PURPOSES.get(row.text("purpose"), "run"),
        example=row.text("example"),
        terminal_state=state,
        out_of_iterations=None if ran_out is None else bool(ran_out),
        tags={key: str(value) for key, value in tags.items()} if isinstance(tags, dict) else {},
        project=row.text("project"),
        working_directory=row.text("working_directory"),
        remote=row.text("remote"),
        branch=row.text("branch"),
        agent_version=row.name("agent_version"),
        title=row.text("title"),
        marks_compactions=bool(row.flag("marks_compactions")),
        compacts_at=row.count("compacts_at"),
        keeps_images=bool(row.flag("keeps_images")),
        cuts_results=bool(row.flag("cuts_results")),
        progress_bytes=row.count("progress_bytes"),
        snapshot_bytes=row.count("snapshot_bytes"),
        parentless_characters=row.count("parentless_characters") or 0,
        piece=_piece(row.child("piece"), row.text("session_key")),
        dspy=dspy,
        recorded_total_usd=row.amount("total_cost"),
    )


def _success(record: Fields) -> bool | None:
    """Returning without an exception is no success, though our first exports called it one."""
    row = record.child("session")
    if "success" not in row.value:
        return False if row.raw("terminal_state") == "errored" else None
    is_early = first_of(record.raw("ctxrot_pipeline"), "format") in (1, 2)
    returned = row.raw("terminal_state") in ("completed", "goal_reached") and row.raw("dspy")
    return None if is_early and returned and row.raw("success") else row.flag("success")


def _score(row: Fields) -> float | None:
    """Unlike an amount, it may be below 0."""
    score = row.raw("score")
    if isinstance(score, int | float) and abs(score) <= _LARGEST_SCORE:
        return float(score)
    if score is not None:
        row.reject("score", "a number")
    return None


def _restore_images(row: Fields, session: Session) -> None:
    """Each row is a message's place and then, for each image, one number."""
    lengths, *others = (
        {each[:2]: each[2:] for each in _converted(row, key, _IMAGE_ROWS)}
        for key in ("images", "image_widths", "image_heights", "image_digests", "image_low_details")
    )
    if not lengths:
        return
    for place, message in by_arrival(session):
        numbers = (each.get(place, ()) for each in (lengths, *others))
        message.images = tuple(starmap(Image, zip_longest(*numbers, fillvalue=0)))


def _converted(row: Fields, key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(row.raw(key), kind) if row.raw(key) else ()
    except msgspec.ValidationError:
        row.reject(key, "an array as our export writes it")
        return ()


def _piece(piece: Fields, key: str | None) -> Piece | None:
    if key is None or (digest := piece.text("digest")) is None:
        return None
    return Piece(key, digest, piece.count("order") or 0, piece.text("thread"))


def _step(row: Fields, session: Session) -> Step:
    model = row.name("model")
    is_sub_query = row.text("call_type") == "sub_query"
    step = Step(
        row.name("thread")
        or (sub_query_thread(len(session.steps) + 1) if is_sub_query else MAIN_THREAD),
        model=session.model if model in (None, "unknown") else model,
        timestamp=row.time("started_at"),
        duration_ms=row.count("duration_ms"),
        provider_call_id=row.name("response_id"),
        wrapper_id=row.text("wrapper_id"),
        includes_sub_agents_since=row.time("includes_sub_agents_since"),
        includes_sub_agents_until=row.time("includes_sub_agents_until"),
        scored=row.flag("scored") is not False,
        malformed=bool(row.flag("malformed")),
        after_rewind=bool(row.flag("after_rewind")),
        copied=bool(row.flag("copied")),
        usage_is_shared=bool(row.flag("usage_is_shared")),
        provider=row.text("provider"),
        predictor=row.text("predictor"),
        location=row.location,
        source=row.value,
    )
    if row.raw("error") is not None:
        step.failed = True
        if row.raw("completion") or row.raw("prompt_tokens") or row.raw("cost"):
            message = "The call failed; its text, tokens and cost are an earlier call's and unused."
            row.note(Code.FAILED_CALL, message)
        return step
    step.text = row.text("completion")
    step.cost_usd, step.fallback_cost_usd = row.amount("cost"), row.amount("fallback_cost")
    step.cache_hit = bool(row.raw("cache_hit"))
    step.usage = _USAGE.read(row)
    step.usage.service_tier, step.usage.region = row.text("service_tier"), row.text("region")
    step.usage.other_passes = _converted(row, "other_passes", tuple[Pass, ...])
    # An export must write 0 for an unknown count, so it also lists the counts that it did know.
    if isinstance(known := row.raw("known_counts"), list):
        for name in ("output_tokens", "cache_read_tokens", "cache_write_tokens"):
            setattr(step.usage, name, (getattr(step.usage, name) or 0) if name in known else None)
    return step


def _tool_call(row: Fields, completion: str | None, session: Session) -> ToolCall:
    call = ToolCall(
        row.name("tool_name") or "unknown",
        row.name("id"),
        _embedded(row, "input_json"),
        row.text("output_text"),
        row.count("output_tokens_est"),
        error=None if row.raw("error_unknown") else row.raw("error") is not None,
        duration_ms=row.count("duration_ms"),
        started_thread=row.text("started_thread"),
        source=row.value,
        recorded_output_characters=row.count("output_char_count"),
    )
    adapt_tool_call(call, completion, session.agent)
    if row.raw("in_text") is not None:
        call.in_text = bool(row.raw("in_text"))
    return call


def _add_inputs(history: History, inputs: Iterable[Fields], thread: str) -> None:
    for message in inputs:
        history.add_text(
            ROLES.get(message.text("role") or "", "user"), message.text("content"), thread
        )


def _prompts(rows: list[Fields]) -> Iterator[Any]:
    for prompt in prompts_of([row.value for row in rows]):
        yield None if prompt is None else parse_embedded(prompt)


def _embedded(row: Fields, key: str) -> Any:
    text = row.text(key)
    return None if text is None else parse_embedded(text)


READER = RecordReader(FORMAT, _recognises, read_rows)
