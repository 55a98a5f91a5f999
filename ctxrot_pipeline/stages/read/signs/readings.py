"""What the classifiers make of turns and replies. Fitting uses these very functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxrot_pipeline.stages.read.signs.classifier import Classifiers, Numbers, sentences
from ctxrot_pipeline.stages.read.signs.turns import Turn, without_output
from ctxrot_pipeline.stages.read.signs.wording import Wording

# The classifiers of a user's words, and of an answer that sounds as if something had gone wrong.
WRONG, TROUBLED = "wrong", "troubled"
# Those of an agent's replies. ASKS is for a request to paste some output.
DONE, CONCEDES, BLOCKED, ASKS = "done", "concedes", "blocked", "asks"
# This one weighs the `clues` of a turn.
PUSH_BACK = "push_back"

# How many characters of each text are read.
_TURN_START, _TURN_END = 300, 150
_REPLY_START, _REPLY_END = 80, 300
_ENDS_OF_A_REPORT = 600
_STRETCH = 48
_SHORTEST_SENTENCE = 8
# A reply has many sentences, so one of them must be well past even odds.
_SURE = 1.0
# From this `push_back` on, a turn `pushes_back`.
LIKELY = 0.35
# A request that comes again word for word is a complaint if it has a trace of one: "mend the
# tests" has, and "commit" has none.
_LEAST_IF_REPEATED = 0.15


class Judgement(NamedTuple):
    push_back: float
    repeats_symptom: bool
    # What failed in the output that it pastes.
    failure: str | None


def judged(classifiers: Classifiers, wording: Wording, turns: Sequence[Turn]) -> list[Judgement]:
    """One for each turn."""
    turns, judgements = without_requested_output(classifiers, turns), []
    for turn, learned in zip(turns, push_back(classifiers, turns).round(3).tolist(), strict=True):
        is_listed = turn.follows_work and wording.says("push_back", turn.words)
        likelihood = 1.0 if is_listed else learned
        repeats = turn.repeats_symptom or (turn.repeats_words and likelihood >= _LEAST_IF_REPEATED)
        judgements.append(Judgement(likelihood, repeats, turn.failure))
    return judgements


def gist(prose: str) -> str:
    """People say what they think at the start of a long turn, or at its end."""
    return _ends(prose, _TURN_START, _TURN_END)


def reply_start(reply: str) -> str:
    return reply.lstrip()[:_REPLY_START]


def opening_log_odds(classifiers: Classifiers, name: str, replies: Sequence[str]) -> Numbers:
    """Those of a reply's start, or of its first sentence if they are higher."""
    starts = map(reply_start, replies)
    groups = [list(dict.fromkeys([start, sentences(start)[0]])) for start in starts]
    return classifiers.highest_log_odds(name, groups)


def say_blocked(classifiers: Classifiers, reports: Sequence[str]) -> NDArray[np.bool_]:
    ends = (_ends(report, _ENDS_OF_A_REPORT, _ENDS_OF_A_REPORT) for report in reports)
    return classifiers.highest_log_odds(BLOCKED, list(map(_long_sentences, ends))) > _SURE


def without_requested_output(classifiers: Classifiers, turns: Sequence[Turn]) -> list[Turn]:
    """Output that the agent asked for is no complaint, unless it had just claimed a fix."""
    pasting = [place for place, turn in enumerate(turns) if turn.pastes and turn.reply]
    replies = [turns[place].reply for place in pasting]
    ends = [_long_sentences(reply[-_REPLY_END:]) for reply in replies]
    asks = classifiers.highest_log_odds(ASKS, ends) > 0
    claims = opening_log_odds(classifiers, DONE, replies) > 0
    result = list(turns)
    for place in np.array(pasting, int)[asks & ~claims]:
        prose = without_output(result[place].prose)
        result[place] = replace(result[place], prose=prose, failure=None, repeats_symptom=False)
    return result


def clues(classifiers: Classifiers, turns: Sequence[Turn]) -> Numbers:
    """A row for each turn, of what speaks for and against its being push-back."""
    gists, answers = [gist(turn.prose) for turn in turns], [turn.answer for turn in turns]
    return np.column_stack(
        [
            classifiers.log_odds(WRONG, gists),
            # A complaint is often a few words in a turn about other things.
            classifiers.highest_log_odds(WRONG, list(map(_stretches, gists))),
            classifiers.log_odds(TROUBLED, list(map(reply_start, answers))),
            opening_log_odds(classifiers, CONCEDES, answers),
            [turn.follows_edit for turn in turns],
            [turn.follows_edit and turn.failure is not None for turn in turns],
            [turn.repeats_symptom for turn in turns],
            [turn.stops for turn in turns],
            ["?" in text or "\uff1f" in text for text in gists],
        ]
    )


def push_back(classifiers: Classifiers, turns: Sequence[Turn]) -> Numbers:
    """How likely each turn is to call the agent's work wrong. Before any work, none does."""
    later = [place for place, turn in enumerate(turns) if turn.follows_work]
    result = np.zeros(len(turns))
    result[later] = classifiers.combined(PUSH_BACK, clues(classifiers, [turns[n] for n in later]))
    return result


def _ends(text: str, start: int, end: int) -> str:
    return text if len(text) <= start + end else f"{text[:start]}\n{text[-end:]}"


def _stretches(text: str) -> list[str]:
    """Each overlaps the next by half."""
    half = _STRETCH // 2
    return [text[at : at + _STRETCH] for at in range(0, max(len(text) - half, 1), half)]


def _long_sentences(text: str) -> list[str]:
    return [each for each in sentences(text) if len(each) >= _SHORTEST_SENTENCE] or [""]
