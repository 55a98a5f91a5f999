"""All that the model can learn of one session. Everything in it has been redacted."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import polars as pl
from rapidfuzz import fuzz

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.tables import REPETITION_SCORES, AnalysedTables
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.read.session_text import SessionText
from ctxrot_pipeline.traces.model import Step, reply_text

_SESSION = (
    *(
        "session_id",
        "format",
        "agent",
        "model",
        "started_at",
        "ended_at",
        "terminal_state",
        "success",
    ),
    *("steps", "context_tokens", "output_tokens", "cost_usd", "has_content"),
)
_METRICS = (
    *(
        "rot_score",
        "severity",
        "flag_reasons",
        "onset_iteration",
        "max_repetition",
        "signal_percent",
    ),
    *("peak_context_tokens", "peak_window_fill", "compactions", "cache_hit_rate"),
    *("initial_efficiency", "final_efficiency", "wasted_tokens", "wasted_usd"),
)
_FINDING = ("kind", "first_step", "last_step", "wasted_tokens", "tool_name", "path", "evidence")
_GROWTH = (
    "step",
    "thread",
    "context_tokens",
    "output_tokens",
    "efficiency_ratio",
    "repeats_previous",
    "after_compaction",
)
_FINDINGS_AT_MOST = 200
# Comparing costs the square of the length.
_LONGEST_COMPARED = Limits.exact_similarity_characters
_ELLIPSIS = re.compile(r"\[?(?:\.{3,}|\u2026)\]?")
# Of the pieces around an ellipsis: any text holds shorter ones.
_LEAST_OF_EACH, _LEAST_OF_ONE = 4, 10


class Dossier:
    def __init__(
        self, key: str, tables: AnalysedTables, text: SessionText, redactor: Redactor
    ) -> None:
        self.session = tables.sessions.row(by_predicate=pl.col("session_key") == key, named=True)
        self.steps, self._calls, self._findings = (
            table.filter(session_key=key)
            for table in (tables.steps, tables.tool_calls, tables.findings)
        )
        self.redactor, self._text = redactor, text

    @property
    def is_whole(self) -> bool:
        return len(self._text.places) == self.steps.height

    def inputs(self, query: str) -> dict[str, Any]:
        calls = self._calls.group_by("step").agg(
            tool_calls=pl.struct(
                id=pl.format("{}.{}", "step", "call"),
                name="tool_name",
                tokens="output_tokens",
                failed="failed",
            )
        )
        growth = self.steps.select(_GROWTH).join(
            calls, on="step", how="left", maintain_order="left"
        )
        findings = self._findings.sort(
            "is_trouble", "wasted_tokens", descending=True, maintain_order=True
        )
        inputs = {
            "query": query,
            "session": {name: self.session[name] for name in _SESSION},
            "metrics": {name: self.session[name] for name in _METRICS},
            "findings": findings.head(_FINDINGS_AT_MOST).select(_FINDING).to_dicts(),
            "growth": growth.with_columns(
                pl.col("efficiency_ratio").round(4), pl.col("tool_calls").fill_null([])
            ).to_dicts(),
        }
        return dict(self.redactor.value(msgspec.to_builtins(inputs)))

    def tools(self) -> list[Callable[..., str]]:
        # With stricter types, DSPy would refuse "1" for 1, which costs the model a paid round.
        def compute_repetition_score(text_a: Any, text_b: Any) -> str:
            """JSON with two texts' overlap of word 3-grams and their similarity, from 0 to 1."""
            return json.dumps(_scores(*(str(t)[:_LONGEST_COMPARED] for t in (text_a, text_b))))

        def compute_all_repetition_scores() -> str:
            """JSON with each step's overlap and similarity with the step before, and with any."""
            scored = self.steps.drop_nulls("ngram_jaccard").select(
                pl.col("step").alias("seq"), pl.col(REPETITION_SCORES).round(3)
            )
            return json.dumps(scored.to_dicts())

        def get_completion_text(seq: Any, max_chars: Any = 0) -> str:
            """What the model wrote at step `seq`, with its tool calls. max_chars 0 gives it all."""
            return _cut(self.redactor.text(reply_text(self._step(_whole(seq)))), max_chars)

        def get_messages_json(seq: Any, max_chars: Any = 0) -> str:
            """The messages that the model read at step `seq`, as JSON. They can be very long."""
            return _cut(json.dumps(self.redactor.value(self._prompt(_whole(seq)))), max_chars)

        def get_tool_output(tool_call_id: Any, max_chars: Any = 0) -> str:
            """A tool's result, by its id in `growth`, such as '12.1', or by the trace's own id."""
            return _cut(self.redactor.value(self._output(tool_call_id)), max_chars)

        return [
            compute_repetition_score,
            compute_all_repetition_scores,
            get_completion_text,
            get_messages_json,
            get_tool_output,
        ]

    def holds(self, quote: str) -> bool:
        """Whether the trace has the quote, in any spacing. An ellipsis may stand for a gap."""
        whole = _plain(quote)
        if any(whole in text for text in self._plain_texts):
            return True
        pieces = list(filter(None, _ELLIPSIS.split(whole)))
        lengths = [len(piece) for piece in pieces] or [0]
        if min(lengths) < _LEAST_OF_EACH or (len(pieces) > 1 and max(lengths) < _LEAST_OF_ONE):
            return False
        return any(_holds_in_order(text, pieces) for text in self._plain_texts)

    @cached_property
    def _plain_texts(self) -> list[str]:
        return [_plain(self.redactor.text(text)) for text in set(self._text.texts())]

    def _prompt(self, number: int) -> Any:
        self._step(number)
        thread = self.steps.filter(step=number)["thread"].item()
        return self._text.prompt(number, self.steps.filter(thread=thread)["step"])

    def _step(self, number: int) -> Step:
        if (step := self._text.step(number)) is None:
            raise ValueError(f"There is no step {number}; they run from 1 to {self.steps.height}.")
        return step

    def _output(self, given: Any) -> str:
        wanted = str(given).strip()
        ids = self._calls.select(pl.format("{}.{}", "step", "call")).to_series()
        if isinstance(given, float) and f"{wanted}0" in ids:
            raise ValueError(f"As a number, this may be '{wanted}' or '{wanted}0'; give a string.")
        is_wanted = (pl.format("{}.{}", "step", "call") == wanted) | (pl.col("call_id") == wanted)
        for step, call in (
            self._calls.filter(is_wanted).drop_nulls("step").select("step", "call").iter_rows()
        ):
            return self._step(step).tool_calls[call - 1].output or ""
        raise ValueError(f"There is no tool call {wanted!r}; the ids are in `growth`.")


def _whole(given: Any) -> int:
    with suppress(TypeError, ValueError):
        if (number := float(given)).is_integer():
            return int(number)
    raise ValueError(f"{given!r} is not a whole number.")


def _holds_in_order(text: str, pieces: list[str]) -> bool:
    position = 0
    for piece in pieces:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return True


def _cut(text: str, max_chars: Any) -> str:
    limit = _whole(max_chars or 0)
    if not text:
        return "(The trace holds no text here.)"
    return (
        f"{text[:limit]}\n[{len(text) - limit:,} more characters]"
        if 0 < limit < len(text)
        else text
    )


def _plain(text: str) -> str:
    return "".join(text.replace("\\n", " ").replace("\\t", " ").replace("\\", "").split())


def _scores(one: str, other: str) -> dict[str, float]:
    def grams(text: str) -> set[tuple[str, ...]]:
        words = text.lower().split()
        return set(zip(words, words[1:], words[2:], strict=False))

    first, second = grams(one), grams(other)
    return {
        "ngram_jaccard": round(len(first & second) / max(len(first | second), 1), 3),
        "sequence_similarity": round(
            fuzz.ratio(" ".join(one.split()), " ".join(other.split())) / 100, 3
        ),
    }
