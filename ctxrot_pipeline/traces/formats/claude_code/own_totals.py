"""Billing the calls that Claude Code counts in its `cost-state` lines, but doesn't write down.

Those are the calls that write summaries and titles. The totals go on across a resume, a fork
inherits them, and they include sub-agents, whose calls may lie in other files. So each rise in the
totals, less the main thread's calls, becomes side calls here, and the ledger takes the sub-agents'
calls off them once it has joined the files.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ctxrot_pipeline.core.model_names import plain_model
from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session, Step, Usage
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.shared_totals import usage_shares
from ctxrot_pipeline.traces.parsing.usage import Dialect, added, less

_USAGE = Dialect(
    {
        "input": "inputTokens",
        "output": "outputTokens",
        "reasoning": "thinkingTokens",
        "cache_read": "cacheReadInputTokens",
        "cache_write": "cacheCreationInputTokens",
        "cache_write_5m": "cacheCreationEphemeral5mInputTokens",
        "cache_write_1h": "cacheCreationEphemeral1hInputTokens",
        "web_searches": "webSearchRequests",
    },
    cache_in_input=False,
    ignored="costUSD contextWindow maxOutputTokens",
)
# The call that writes a summary also reads the request for one, which `preTokens` leaves out.
_ROOM_FOR_THE_REQUEST = 1.2
_NO_END = datetime(2999, 1, 1, tzinfo=UTC)
_LEAST_CALL_SIZE, _MOST_SIDE_CALLS = 20_000, 2000


@dataclass
class _Compaction:
    line: Fields
    model: str
    size: int
    after_step: int


@dataclass
class _Period:
    """From one `cost-state` line to the next."""

    first_step: int
    since: datetime | None = None
    compactions: list[_Compaction] = field(default_factory=list)


class OwnTotals:
    def __init__(self, session: Session, history: History) -> None:
        self._session, self._history = session, history
        self._period = _Period(0)
        self._started_at: datetime | None = None
        self._totals: dict[str, Usage] = {}
        self._first_line: Fields | None = None
        self._last_line: Fields | None = None
        # Totals have no time. They cover all that ran before the next line that has one.
        self._open_ended: list[Step] | None = None
        self._requests: set[str | None] = set()
        self._has_begun = False
        # Whether the next totals include calls of a session that this one goes on from.
        self._is_inherited = False

    def follow(self, line: Fields) -> None:
        """Give it every line, before the line is added to the session."""
        kind = line.raw("type")
        if kind == "api-request":
            self._requests.add(line.name("id"))
        elif kind == "cost-state":
            self._settle(line)
        elif kind in ("user", "assistant", "system", "queue-operation"):
            self._follow_conversation(line)

    def _follow_conversation(self, line: Fields) -> None:
        if self._open_ended is not None and (moment := _time_of(line)):
            self._period.since = moment
            for step in self._open_ended:
                step.includes_sub_agents_until = moment
            self._open_ended = None
        if not self._has_begun and line.raw("type") != "queue-operation":
            self._is_inherited |= self._is_a_copy(line)
            self._has_begun = line.raw("type") == "assistant"
        self._first_line, self._last_line = self._first_line or line, line
        if line.raw("subtype") == "compact_boundary" and not line.raw("isSidechain"):
            main = (s for s in reversed(self._session.steps) if s.thread == MAIN_THREAD)
            if last := next(main, None):
                size = line.child("compactMetadata").count("preTokens") or last.usage.context_tokens
                self._period.compactions.append(
                    _Compaction(line, _model(last.model), size or 1, len(self._session.steps))
                )

    def _is_a_copy(self, line: Fields) -> bool:
        """Whether a line, up to the first reply, shows that the file begins with older history."""
        if line.raw("forkedFrom") or line.raw("subtype") == "compact_boundary":
            return True
        if line.raw("type") != "assistant":
            return False
        # A fork copies the replies with their times, but not the requests that they name.
        is_older = _is_before(_time_of(line), _time_of(self._first_line))
        return is_older or line.name("requestRef") not in (None, *self._requests)

    def inherit(self) -> None:
        self._is_inherited = True

    def _settle(self, line: Fields) -> None:
        by_model, started_at = line.child("modelUsage"), line.time("startTime")
        totals = {name: _USAGE.read(by_model.child(name)) for name, _ in by_model.items()}
        period, self._period = self._period, _Period(0, self._period.since)
        self._open_ended = self._open_ended or []
        if started_at != self._started_at:
            period.since, self._totals = started_at, {}
        if self._is_inherited:
            message = "These totals include an earlier session's calls, so they add nothing here."
            line.note(Code.AMBIGUOUS_USAGE, message)
        else:
            self._bill(line, period, totals)
        self._period.first_step = len(self._session.steps)
        self._started_at, self._totals, self._is_inherited = started_at, totals, False

    def _bill(self, line: Fields, period: _Period, totals: dict[str, Usage]) -> None:
        known = _by_model(self._totals)
        for step in self._session.steps[period.first_step :]:
            is_earlier = self._started_at is None and _is_before(step.timestamp, period.since)
            if step.thread == MAIN_THREAD and not is_earlier:
                _add_passes(step, known)
        stated = _by_model(totals)
        if any(_context(known[model]) > _context(stated.get(model, [])) for model in known):
            message = "Claude Code's own totals lack calls that its transcript has."
            line.note(Code.USAGE_MISMATCH, message, Severity.WARNING)
            return
        for name in {_model(name): name for name in totals}.values():
            model = _model(name)
            rest = less(added(stated[model]), known.get(model, []))
            if rest.context_tokens or rest.output_tokens:
                self._add_side_calls(rest, name.removesuffix("[1m]"), line, period)

    def _add_side_calls(self, rest: Usage, model: str, line: Fields, period: _Period) -> None:
        """One for each compaction, and then the fewest calls that can have read what is left."""
        summaries = [each for each in period.compactions if each.model == _model(model)]
        sizes = [round(each.size * _ROOM_FOR_THE_REQUEST) for each in summaries]
        left = (rest.context_tokens or 0) - sum(sizes)
        if left > 0 or not sizes:
            logged = (step.usage.context_tokens or 0 for step in self._session.steps)
            largest = max(_LEAST_CALL_SIZE, *logged, 0)
            count = min(max(math.ceil(left / largest), 1), _MOST_SIDE_CALLS)
            sizes += [left // count] * count
        for number, usage in enumerate(usage_shares(rest, sizes, sizes)):
            summary = summaries[number] if number < len(summaries) else None
            source = summary.line if summary else line
            step = Step(
                model=model,
                timestamp=source.time("timestamp") or _time_of(self._last_line),
                usage=usage,
                usage_is_shared=True,
                provider_call_id=f"cost-state {line.raw('totalCostUSD')} {model} {number}",
                includes_sub_agents_since=period.since or self._session.started_at,
                includes_sub_agents_until=_NO_END,
                location=source.location,
            )
            self._history.add_side_call(step, writes_summary=summary is not None)
            self._open_ended = [*(self._open_ended or ()), step]
            if summary:
                step.parent_step = summary.after_step


def _time_of(line: Fields | None) -> datetime | None:
    return line.quietly(line.value).time("timestamp") if line else None


def _model(name: str | None) -> str:
    return plain_model(name or "")


def _is_before(moment: datetime | None, other: datetime | None) -> bool:
    return bool(moment and other and moment < other)


def _by_model(totals: dict[str, Usage]) -> dict[str, list[Usage]]:
    grouped = defaultdict(list)
    for name, usage in totals.items():
        grouped[_model(name)].append(usage)
    return grouped


def _add_passes(step: Step, known: dict[str, list[Usage]]) -> None:
    """A call's output count includes that of its other passes, which may be another model's."""
    passes = step.usage.other_passes
    written = [Usage(output_tokens=each.usage.output_tokens) for each in passes]
    known[_model(step.model)].append(less(step.usage, written))
    for each in passes:
        known[_model(each.model or step.model)].append(each.usage)


def _context(usages: list[Usage]) -> int:
    return sum(usage.context_tokens or 0 for usage in usages)
