"""The functions that the model's code may call. Their docstrings are sent in every round.

Their arguments are loosely typed, since DSPy would refuse "1" for 1, which costs a paid round.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import polars as pl
from rapidfuzz import fuzz

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.tables import REPETITION_SCORES
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.stages.deep.passages import readable
from ctxrot_pipeline.stages.deep.searching import matches
from ctxrot_pipeline.stages.deep.timeline import TIMELINE_CHARACTERS
from ctxrot_pipeline.traces.model import reply_text

Tool = Callable[..., str]

# Comparing costs the square of the length.
_LONGEST_COMPARED = Limits.exact_similarity_characters
_NO_TEXT = "(The trace holds no text here.)"
# Of what a harness put before the first step, which is mostly the same in every session.
_CONTEXT_CHARACTERS = 200


def tools_of(dossier: Dossier) -> list[Tool]:
    return [*_for_reading(dossier), *_of_ctxrot(dossier)]


def _for_reading(dossier: Dossier) -> list[Tool]:
    def get_findings() -> str:
        """What our rules found, numbered."""
        lines = (
            "Finding {number}: {kind}, steps {first_step}-{last_step}. {evidence}\n".format(
                number=number, **finding
            )
            for number, finding in enumerate(dossier.findings, start=1)
        )
        return "".join(lines) or "Our rules found no trouble.\n"

    def get_timeline(first: Any = 1, last: Any = 0) -> str:
        """Turns, replies, tool calls and failures, by step. Without arguments, of all steps."""
        return dossier.timeline.text(_whole(first or 1), _whole(last or dossier.steps.height))

    def get_step(seq: Any, max_chars: Any = 1000) -> str:
        """What step `seq` was told, said, called and got back, each cut to max_chars (1000)."""
        dossier.step(number := _whole(seq))
        for_context = _CONTEXT_CHARACTERS if number == 1 else max_chars
        parts = (
            f"{each.label}: "
            + _ends(each.text, for_context if each.source == "context" else max_chars)
            for each in dossier.passages
            if each.step == number
        )
        return "\n".join(parts) or _NO_TEXT

    def search(pattern: Any) -> str:
        """The steps whose text matches a regular expression, in any letter case."""
        return matches(str(pattern), dossier.passages)

    tools: list[Tool] = [get_findings, get_timeline, get_step, search]
    if other := dossier.passing_run:

        def get_passing_run() -> str:
            """The timeline of a run of the same example or program that succeeded."""
            is_same = other.session["example"] == (dossier.session["example"] or "")
            timeline = other.timeline.text(1, other.steps.height, TIMELINE_CHARACTERS // 2)
            return f"Of the same {'example' if is_same else 'program'}: {other.facts()}\n{timeline}"

        tools.append(get_passing_run)
    return tools


def _of_ctxrot(dossier: Dossier) -> list[Tool]:
    def compute_repetition_score(text_a: Any, text_b: Any) -> str:
        """JSON: how alike two texts are."""
        return json.dumps(_scores(*(str(text)[:_LONGEST_COMPARED] for text in (text_a, text_b))))

    def compute_all_repetition_scores() -> str:
        """JSON: how like the earlier ones each step is."""
        scored = dossier.steps.drop_nulls("ngram_jaccard").select(
            pl.col("step").alias("seq"), pl.col(REPETITION_SCORES).round(3)
        )
        return json.dumps(scored.to_dicts())

    def get_completion_text(seq: Any, max_chars: Any = 0) -> str:
        """All that the model wrote at a step."""
        return _ends(readable(reply_text(dossier.step(_whole(seq))), dossier.redactor), max_chars)

    def get_messages_json(seq: Any, max_chars: Any = 0) -> str:
        """All that it read at a step, which is very long. A cut keeps the newest."""
        dossier.step(number := _whole(seq))
        thread = dossier.steps.filter(step=number)["thread"].item()
        prompt = dossier.text.prompt(number, dossier.steps.filter(thread=thread)["step"])
        text = json.dumps(readable(prompt, dossier.redactor), ensure_ascii=False)
        limit = _whole(max_chars or 0)
        if 0 < limit < len(text):
            return f"[{len(text) - limit:,} earlier characters]\n{text[-limit:]}"
        return text

    def get_tool_output(tool_call_id: Any, max_chars: Any = 0) -> str:
        """A tool's whole result. '12.1' is the first call of step 12."""
        return _ends(readable(_output(dossier, tool_call_id), dossier.redactor), max_chars)

    return [
        compute_repetition_score,
        compute_all_repetition_scores,
        get_completion_text,
        get_messages_json,
        get_tool_output,
    ]


def _output(dossier: Dossier, given: Any) -> str:
    wanted, place = str(given).strip(), pl.format("{}.{}", "step", "call")
    if isinstance(given, float) and f"{wanted}0" in dossier.calls.select(place).to_series():
        raise ValueError(f"As a number, this may be '{wanted}' or '{wanted}0'; give a string.")
    calls = dossier.calls.filter((place == wanted) | (pl.col("call_id") == wanted))
    for step, call in calls.drop_nulls("step").select("step", "call").iter_rows():
        return dossier.step(step).tool_calls[call - 1].output or ""
    raise ValueError(f"There is no tool call {wanted!r}; get_step shows the ids.")


def _whole(given: Any) -> int:
    with suppress(TypeError, ValueError):
        if (number := float(given)).is_integer():
            return int(number)
    raise ValueError(f"{given!r} is not a whole number.")


def _ends(text: str, max_chars: Any) -> str:
    """A cut takes the middle, since a text's outcome is at its end."""
    limit = _whole(max_chars or 0)
    if not 0 < limit < len(text):
        return text or _NO_TEXT
    start = limit // 2
    return f"{text[:start]}\n[{len(text) - limit:,} more characters]\n{text[start - limit :]}"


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
