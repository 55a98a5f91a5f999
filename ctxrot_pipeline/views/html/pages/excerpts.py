"""Short, redacted pieces of a session's text, from the steps around its findings."""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.analyse.findings.cache import (
    CACHE_BREAK,
    CACHE_EXPIRY,
    MODEL_SWITCH,
    UNCACHED_PREFIX,
)
from ctxrot_pipeline.stages.analyse.findings.loops import LOOP, POLLING
from ctxrot_pipeline.stages.analyse.findings.replies import REPETITION
from ctxrot_pipeline.stages.analyse.findings.weight import IMAGE, LARGE_OUTPUT
from ctxrot_pipeline.stages.fleet.summary import Example
from ctxrot_pipeline.stages.read.scores.compared_text import without_scaffolding
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.stages.read.signs.failures import failure_start
from ctxrot_pipeline.traces.model import ToolCall

Row = dict[str, Any]

# Characters of a step that is evidence, and of one that merely lies near.
_USERS_WORDS, _WORDS, _ARGUMENTS, _RESULT = 600, 400, 200, 400
_NEARBY_WORDS, _NEARBY_ARGUMENTS = 200, 110
_LONGEST_SEARCHED = 50_000
_CALLS, _STEPS_OF_AN_EPISODE, _FINDINGS_IN_FULL = 4, 7, 6
_WITHOUT_TEXT = (
    CACHE_BREAK.name,
    CACHE_EXPIRY.name,
    MODEL_SWITCH.name,
    UNCACHED_PREFIX.name,
    IMAGE.name,
)


@dataclass(frozen=True)
class StepText:
    user: str
    agent: str
    # The arguments and the result of its first calls.
    calls: list[tuple[str, str]]


class Excerpts:
    def __init__(self, text: SessionText, outline: list[Row], redactor: Redactor) -> None:
        self._text, self._outline = text, outline
        self._cut, self._redact = redactor.start, redactor.text

    def evidence(self, finding: Row) -> list[int]:
        """The steps whose text shows it."""
        kind, first, last = finding["kind"], finding["first_step"], finding["last_step"]
        within = [e for e in self._outline[first - 1 : last] if e["thread"] == finding["thread"]]
        if kind in _WITHOUT_TEXT or not within:
            return []
        if kind == REPETITION.name:
            return [*self._before(first), first]
        if kind in (LOOP.name, POLLING.name):
            last = max(e["step"] for e in within if e["action_hash"] == within[0]["action_hash"])
        if finding["is_trouble"]:
            steps = finding["evidence_steps"]
            return sorted({*steps[: _STEPS_OF_AN_EPISODE - 2], *steps[-2:]})
        return [first] if kind == LARGE_OUTPUT.name else sorted({first, last})

    def around(
        self, evidence: list[list[int]], cited: Sequence[int], most: int
    ) -> dict[int, StepText]:
        """The evidence of the first findings, and then the steps nearest to it or to the ends."""
        in_full = {1, *cited, *(n for steps in evidence[:_FINDINGS_IN_FULL] for n in steps)}
        marked = sorted({*in_full, len(self._outline)})
        others = {number for steps in evidence for number in steps}

        def distance(number: int) -> int:
            at = bisect_left(marked, number)
            nearest = min(abs(number - each) for each in marked[max(at - 1, 0) : at + 1])
            return min(nearest, 1) if number in others else nearest

        chosen = heapq.nsmallest(max(most, len(marked)), sorted(self._text.places), key=distance)
        return {number: self._of_step(number, number in in_full) for number in sorted(chosen)}

    def _before(self, number: int) -> list[int]:
        thread = self._outline[number - 1]["thread"]
        earlier = (n for n in range(number - 1, 0, -1) if self._outline[n - 1]["thread"] == thread)
        return [found] if (found := next(earlier, None)) else []

    def _of_step(self, number: int, in_full: bool) -> StepText:
        piece, own = self._text.places[number]
        step, said = piece.steps[own - 1], self._outline[number - 1]["said"]
        heard = self._text.heard(number) if said else []
        user = "\n\n".join(
            each for each in heard if xxhash.xxh3_64_intdigest(each.encode()) in said
        )
        words = _WORDS if in_full else _NEARBY_WORDS
        calls = [
            (
                self._cut(_arguments(call), _ARGUMENTS if in_full else _NEARBY_ARGUMENTS),
                self._result(call.output or "") if in_full else "",
            )
            for call in step.tool_calls[:_CALLS]
        ]
        user, agent = (without_scaffolding(each or "", piece.dspy) for each in (user, step.text))
        return StepText(self._cut(user, _USERS_WORDS), self._cut(agent, words), calls)

    def _result(self, output: str) -> str:
        """A test run opens with its set-up, and tells what failed much later."""
        if len(output) > _LONGEST_SEARCHED or failure_start(output) < _RESULT // 2:
            return self._cut(output, _RESULT)
        # Whole, since a secret that has lost its start is no longer recognised.
        output = self._redact(output)
        return "…\n" + self._cut(output[failure_start(output) :], _RESULT)


def cited_call(text: SessionText, example: Example, redactor: Redactor) -> str | None:
    step = text.step(example.step)
    if not step or len(step.tool_calls) < example.call:
        return None
    call = step.tool_calls[example.call - 1]
    name, arguments, result = (
        " ".join(redactor.start(each, _ARGUMENTS).split())
        for each in (call.name, _arguments(call), call.output or "")
    )
    if not arguments:
        return None
    return f"{name} {arguments}\n→ {result}" if result else f"{name} {arguments}"


def _arguments(call: ToolCall) -> str:
    """A shell's command reads better bare than as JSON."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    command = given.get("command") or given.get("cmd")
    is_bare = isinstance(command, str) and "path" not in given
    return str(command) if is_bare else call.arguments_text() or ""
