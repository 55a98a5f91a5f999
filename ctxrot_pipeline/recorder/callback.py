"""The DSPy callback. Its hooks only take note; rows are built and written on another thread."""

import json
import math
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from pathlib import Path
from types import FrameType
from typing import Any, Concatenate, ParamSpec, Self, SupportsFloat

from dspy.utils.callback import BaseCallback

from ctxrot_pipeline.config import DEFAULT_STORE, RecorderLimits
from ctxrot_pipeline.recorder import calls
from ctxrot_pipeline.recorder.calls import Call, CallKind, LiveSession, Thread
from ctxrot_pipeline.recorder.lm_results import ResultReader, finished_call, snapshot
from ctxrot_pipeline.recorder.purposes import Evaluation, is_in_an_optimiser, purpose_of, step_of
from ctxrot_pipeline.recorder.statements import (
    SessionRows,
    as_json,
    as_text,
    error_text,
    score_statement,
)
from ctxrot_pipeline.recorder.writer import writer_for
from ctxrot_pipeline.traces.dspy_fields import SUMMARISING
from ctxrot_pipeline.traces.model import MAIN_THREAD
from ctxrot_pipeline.traces.store.rows import Row

Arguments = ParamSpec("Arguments")
CallbackMethod = Callable[Concatenate["CtxRotCallback", Arguments], None]

_SESSION_ID_LENGTH = 12
_TAGS = "ctxrot_tags"


def _never_raises(hook: CallbackMethod[Arguments]) -> CallbackMethod[Arguments]:
    @wraps(hook)
    def guarded(
        self: "CtxRotCallback", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            self._writer.count_dropped(1, repr(error))

    return guarded


class CtxRotCallback(BaseCallback):  # type: ignore[misc]
    """Records each top-level DSPy module run as a session in a SQLite store.

    Args:
        db_path: The store. It is created if need be, and a ctxrot store is upgraded.
        store_content: Also keep prompts, completions, and tools' input and output, which
            repetition scores need.
        tags: Labels for every session, such as `{"version": "1.4", "environment": "prod"}`.
    """

    def __init__(
        self,
        db_path: str | os.PathLike[str] = DEFAULT_STORE,
        store_content: bool = False,
        *,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self._store_content = store_content
        self._tags = {str(key): str(value) for key, value in (tags or {}).items()}
        self._writer = writer_for(Path(os.path.realpath(db_path)))
        self._results = ResultReader()
        self._open: dict[str, Call] = {}
        self._evaluations: dict[str, tuple[Evaluation, object]] = {}
        self._latest: LiveSession | None = None
        self._own: ContextVar[LiveSession | None] = ContextVar("ctxrot_session", default=None)
        self._writer.create_store()

    @property
    def session_id(self) -> str | None:
        """The session that this thread or task is in, or last ran; else the latest of any."""
        active = self._open.get(calls.parent_id("") or "")
        own, latest = active.session if active else self._own.get(), self._latest
        # The main thread also starts sessions on other threads, through asyncify or Evaluate.
        if own and own.ended_at and latest and latest.started_at > own.ended_at:
            own = None if threading.current_thread() is threading.main_thread() else own
        session = own or latest
        return session.rows.session_id if session else None

    @property
    def dropped(self) -> int:
        """How many rows this process has given up on writing to the store."""
        return self._writer.dropped

    @property
    def pending(self) -> int:
        """How many rows are waiting to be written."""
        return self._writer.pending

    def flush(self, timeout: float = RecorderLimits.exit_wait_seconds) -> bool:
        """Wait until all rows so far are in the store's own file. False if that took too long."""
        deadline = time.monotonic() + timeout
        return self._writer.flush(timeout) and self._writer.checkpoint(deadline)

    def set_score(self, score: SupportsFloat, session_id: str | None = None) -> None:
        """Give a session its outcome: the one of `self.session_id`, unless another is named."""
        if not math.isfinite(number := float(score)):
            raise ValueError(f"A score must be a finite number, not {score!r}.")
        if (session_id := session_id or self.session_id) is None:
            raise ValueError("No session has been recorded, so there is none to score.")
        self._writer.submit(partial(score_statement, session_id, number), urgent=True)

    @contextmanager
    def tagged(self, **tags: object) -> Iterator[None]:
        """Add these tags to the sessions that begin in the block, in DSPy's workers too."""
        outer = calls.carried_value(_TAGS)
        calls.carry(_TAGS, {**(outer or {}), **{key: str(value) for key, value in tags.items()}})
        try:
            yield
        finally:
            calls.carry(_TAGS, outer)

    def close(self) -> None:
        """Flush, and let go of the store's file until there is more to record."""
        self.flush()
        self._writer.disconnect()

    def __deepcopy__(self, memo: object) -> Self:
        # DSPy copies programs and LMs together with their callbacks.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), tags=self._tags), (self._writer.path, self._store_content)

    @_never_raises
    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        parent_id = calls.parent_id(call_id)
        if call := self._begin(call_id, "module", instance, self._parent(call_id)):
            call.inputs = inputs.get("kwargs", {}).get("max_iters")
            calls.carry_into_workers(call_id, parent_id)

    @_never_raises
    def on_module_end(
        self, call_id: str, outputs: Any, exception: BaseException | None = None
    ) -> None:
        if call := self._end(call_id):
            calls.stop_carrying(call_id)
            if call.parent is None and call.session.attempt:
                call.session.attempt.predictions[call.session.rows.session_id] = outputs
            ran_out = calls.ran_out_of_iterations(call, outputs)
            if ran_out is not None:
                call.session.out_of_iterations = call.session.out_of_iterations or ran_out
            self._end_session_of(call, _failure(outputs, exception))

    @_never_raises
    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        prompt = inputs.get("messages") or inputs.get("prompt")
        parent = self._parent(call_id) or calls.rlm_that_batched(prompt, list(self._open.values()))
        if call := self._begin(call_id, "lm", instance, parent):
            call.inputs = snapshot(prompt)
            if parent and calls.carried_value(SUMMARISING):
                call.start_thread("summary")
            # Since 3.5, each of a predictor's n samples is a request of its own.
            elif parent and parent.answered_prompt is not None and parent.answered_prompt == prompt:
                call.start_thread("sample")

    @_never_raises
    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if not (call := self._end(call_id)):
            return
        session, thread, failure = call.session, call.thread, _failure(outputs, exception)
        row = _row(call, failure)
        row.update(
            model=str(getattr(call.instance, "model", None) or "unknown"),
            thread=thread.name,
            parent_seq=thread.parent_seq,
            predictor=call.predictor(),
        )
        if rlm := call.acts_for:
            rlm.iteration += 1
            row.update(call_type="action", iteration=rlm.iteration)
        elif thread.sub_query_of is not None:
            row.update(call_type="sub_query", iteration=thread.sub_query_of)
        finished = None if failure else finished_call(call.instance, outputs)
        is_answer = finished and not calls.carried_value(SUMMARISING)
        if is_answer and call.parent and calls.is_a(call.parent.instance, "Predict"):
            call.parent.answered_prompt = call.inputs
        with session.lock:
            session.last_seq += 1
            if session.last_seq == 1 or (thread.name == MAIN_THREAD and not thread.last_seq):
                session.model = row["model"]
                self._update_session(session, model=session.model)
            row["seq"] = thread.last_seq = session.last_seq
            self._writer.submit(partial(session.rows.lm_call, row, call.inputs, finished))
        self._end_session_of(call, failure)

    @_never_raises
    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        parent = self._parent(call_id)
        if parent and (call := self._begin(call_id, "tool", instance, parent)):
            call.after_seq = call.thread.last_seq
            # Now, because the tool may change its arguments.
            call.inputs = as_json(inputs) if self._store_content else None

    @_never_raises
    def on_tool_end(
        self, call_id: str, outputs: Any, exception: BaseException | None = None
    ) -> None:
        if call := self._end(call_id):
            failure = _failure(outputs, exception)
            name = getattr(call.instance, "name", None) or "unknown"
            row = _row(call, failure)
            row.update(tool_name=str(name), after_seq=call.after_seq, input_json=call.inputs)
            output = None if failure else "" if outputs is None else as_text(outputs)
            self._writer.submit(partial(call.session.rows.tool_call, row, output))

    @_never_raises
    def on_evaluate_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._pass_through_start(call_id, instance, inputs)
        if call_id not in self._evaluations:
            is_trial = getattr(self._evaluation(), "is_trial", False) or is_in_an_optimiser()
            outer = calls.carried_value(self._evaluation_key)
            self._evaluations[call_id] = Evaluation(is_trial), outer
            calls.carry(self._evaluation_key, (call_id, threading.get_ident()))

    @_never_raises
    def on_evaluate_end(
        self, call_id: str, outputs: Any, exception: BaseException | None = None
    ) -> None:
        self._end(call_id)
        if call_id in self._evaluations:
            evaluation, outer = self._evaluations.pop(call_id)
            calls.carry(self._evaluation_key, outer)
            for session_id, score in evaluation.scores(getattr(outputs, "results", None)).items():
                self.set_score(score, session_id)

    @property
    def _evaluation_key(self) -> str:
        return f"ctxrot_evaluation_{id(self)}"

    def _evaluation(self) -> Evaluation | None:
        call_id, _ = calls.carried_value(self._evaluation_key) or ("", None)
        return self._evaluations.get(call_id, (None,))[0]

    def _evaluation_step(self) -> FrameType | None:
        """On this thread or, for a worker of the program or the metric, on the one that waits."""
        step = step_of(sys._getframe())
        if carried := calls.carried_value(self._evaluation_key):
            call_id, thread = carried
            if step is None:
                return step_of(sys._current_frames().get(thread))
            calls.carry(self._evaluation_key, (call_id, threading.get_ident()))
        return step

    @_never_raises
    def _pass_through_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        """These calls get no row, but they are the parents of calls that do."""
        if parent := self._parent(call_id):
            self._begin(call_id, "other", instance, parent)

    @_never_raises
    def _pass_through_end(
        self, call_id: str, outputs: Any, exception: BaseException | None = None
    ) -> None:
        self._end(call_id)

    on_adapter_format_start = on_adapter_parse_start = _pass_through_start
    on_interpreter_execute_start = on_interpreter_tool_call_start = _pass_through_start
    on_compile_start = on_embedding_start = _pass_through_start
    on_adapter_format_end = on_adapter_parse_end = _pass_through_end
    on_interpreter_execute_end = on_interpreter_tool_call_end = _pass_through_end
    on_compile_end = on_embedding_end = _pass_through_end

    def _parent(self, call_id: str) -> Call | None:
        parent = self._open.get(calls.parent_id(call_id) or "")
        # A forked worker inherits open calls, but can't share their numbering.
        return parent if parent and parent.session.process == os.getpid() else None

    def _begin(
        self, call_id: str, kind: CallKind, instance: Any, parent: Call | None
    ) -> Call | None:
        # A callback that is both registered and configured hears of each call twice.
        if call_id in self._open:
            return None
        if parent:
            call = parent.child(call_id, kind, instance)
        else:
            mode = "lm" if kind == "lm" else type(instance).__name__.lower()
            session = self._begin_session(call_id[:_SESSION_ID_LENGTH], mode)
            call = Call(call_id, kind, instance, session, Thread()).with_own_code()
        self._open[call_id] = call
        return call

    def _end(self, call_id: str) -> Call | None:
        if call := self._open.pop(call_id, None):
            call.end()
        return call

    def _begin_session(self, session_id: str, mode: str) -> LiveSession:
        tags = {**self._tags, **(calls.carried_value(_TAGS) or {})}
        step, evaluation = self._evaluation_step(), self._evaluation()
        purpose = purpose_of(step, evaluation)
        rows = SessionRows(
            session_id,
            mode,
            self._store_content,
            json.dumps(tags, sort_keys=True) if tags else None,
            self._results,
            self._writer,
            purpose,
        )
        self._latest = session = LiveSession(rows, time.time())
        if step and purpose != "judge":
            rows.example = step.f_locals.get("example")
            if evaluation:
                session.attempt = evaluation.attempt_in(step)
                rows.place = session.attempt.add(session_id)
        self._own.set(session)
        self._update_session(session)
        return session

    def _end_session_of(self, call: Call, failure: BaseException | None) -> None:
        if call.parent is None:
            call.session.ended_at = time.time()
            self._update_session(
                call.session,
                ended_at=call.session.ended_at,
                terminal_state="errored" if failure else "completed",
                out_of_iterations=call.session.out_of_iterations,
                model=call.session.model,
            )
            if multiprocessing.current_process().daemon:
                self._writer.flush(RecorderLimits.worker_wait_seconds, unless_failing=True)

    def _update_session(self, session: LiveSession, **changes: Any) -> None:
        job = partial(session.rows.session, session.started_at, **changes)
        self._writer.submit(job, urgent="ended_at" in changes)


def _row(call: Call, failure: BaseException | None) -> Row:
    times = {"started_at": call.started_at, "ended_at": time.time()}
    return {"id": call.call_id, **times, "error": error_text(failure)}


def _failure(outputs: Any, exception: BaseException | None) -> BaseException | None:
    """DSPy 3.1 tells hooks nothing of a cancellation or Ctrl-C that is passing through them."""
    if exception is None and outputs is None and not isinstance(sys.exception(), Exception):
        return sys.exception()
    return exception
