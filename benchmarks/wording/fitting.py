"""From the corpus to weights. Only this file needs scikit-learn."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from benchmarks.wording.corpus import Team, Written
from ctxrot_pipeline.stages.read.signs import readings
from ctxrot_pipeline.stages.read.signs.classifier import (
    BUCKETS,
    WEIGHT_STEP,
    Classifiers,
    Grams,
    sentences,
)
from ctxrot_pipeline.stages.read.signs.readings import gist, reply_start

# A text, whether it is a case of what is looked for, and its weight.
Case = tuple[str, bool, float]
# The inverse strength of regularisation.
_C_OF_TEXT, _C_OF_CLUES = 4.0, 0.5
# A real turn counts for this many written ones.
_WEIGHT_OF_A_TURN = 3.0
_FOLDS = 5
_REPLY_SECTIONS = ("done", "concedes", "diagnoses", "blocked", "asks", "other")


def fitted(examples: Mapping[str, Written], teams: Sequence[Team]) -> Classifiers:
    """The clues are weighed on turns that the classifiers of text had not seen."""
    rows, labels, shares = [], [], []
    sizes = {team.name: len(team.turns) for team in teams}
    for fold in range(_FOLDS):
        seen, unseen = zip(*(_split(team, fold) for team in teams), strict=True)
        turns = [each for team in unseen for each in team.turns]
        of_text = _of_text(examples, seen)
        read = readings.without_requested_output(of_text, [turn for turn, _ in turns])
        rows.append(readings.clues(of_text, read))
        labels += [is_wrong for _, is_wrong in turns]
        # So that the habits of the team with most turns don't pass for everybody's.
        shares += [sizes[team.name] ** -0.5 for team in unseen for _ in team.turns]
    model = LogisticRegression(C=_C_OF_CLUES, max_iter=1000)
    model.fit(np.vstack(rows), labels, np.divide(shares, np.mean(shares)))
    weights = {**_of_text(examples, teams).weights, readings.PUSH_BACK: _stored(model)}
    return Classifiers(weights)


def _split(team: Team, fold: int) -> tuple[Team, Team]:
    """All but one stretch of its turns and replies, and that stretch. Neighbours share words."""
    seen, unseen = Team(team.name, []), Team(team.name, [])
    for place, turn in enumerate(team.turns):
        (unseen if place * _FOLDS // len(team.turns) == fold else seen).turns.append(turn)
    for place, reply in enumerate(team.replies):
        (unseen if place * _FOLDS // len(team.replies) == fold else seen).replies.append(reply)
    return seen, unseen


def _of_text(examples: Mapping[str, Written], teams: Sequence[Team]) -> Classifiers:
    def ours(sections: Sequence[str], *positive: str) -> list[Case]:
        return [
            (line, section in positive, 1.0)
            for language in examples.values()
            for section in sections
            for line in language[section]
        ]

    turns = [each for team in teams for each in team.turns]
    replies = [each for team in teams for each in team.replies]

    def openings(name: str) -> list[Case]:
        real = [(reply_start(text), label == name, 1.0) for text, label in replies]
        return [*ours(_REPLY_SECTIONS, name), *real]

    def anywhere(name: str) -> list[Case]:
        """Real replies seldom say these things, so their sentences serve as negatives."""
        real = (each for text, _ in replies for each in sentences(text[-300:])[1:])
        return [*ours(_REPLY_SECTIONS, name), *((each, False, 0.3) for each in real)]

    cases = {
        readings.WRONG: [
            *ours(("wrong", "fine"), "wrong"),
            *((gist(turn.prose), is_wrong, _WEIGHT_OF_A_TURN) for turn, is_wrong in turns),
        ],
        readings.TROUBLED: [
            *ours(_REPLY_SECTIONS, "concedes", "diagnoses"),
            *((reply_start(turn.answer), is_wrong, 1.0) for turn, is_wrong in turns),
        ],
        **{name: openings(name) for name in (readings.DONE, readings.CONCEDES)},
        **{name: anywhere(name) for name in (readings.BLOCKED, readings.ASKS)},
    }
    return Classifiers({name: _fit(each) for name, each in cases.items()})


def _fit(cases: Sequence[Case]) -> NDArray[np.float32]:
    texts, labels, weights = zip(*cases, strict=True)
    features = _features(texts)
    # An n-gram that many texts have says little, so it is shrunk more.
    holders = np.bincount(features.indices, minlength=BUCKETS)
    rarity = np.log((1 + len(texts)) / (1 + holders)) + 1
    rarity /= rarity[features.indices].mean()
    model = LogisticRegression(
        C=_C_OF_TEXT,
        class_weight="balanced",
        solver="liblinear",
        dual=True,
        random_state=0,
        max_iter=1000,
        tol=0.01,
    )
    model.fit(features.multiply(rarity).tocsr(), labels, weights)
    model.coef_ *= rarity
    return _stored(model)


def _features(texts: Sequence[str]) -> csr_matrix:
    grams = Grams(texts)
    text_at = np.repeat(np.arange(len(texts)), grams.lengths)
    found = [(text_at[n > 0], buckets[n > 0], n[n > 0]) for buckets, n in grams.features()]
    rows, columns, counts = map(np.concatenate, zip(*found, strict=True))
    return csr_matrix((counts * grams.scales[rows], (rows, columns)), shape=(len(texts), BUCKETS))


def _stored(model: LogisticRegression) -> NDArray[np.float32]:
    """Rounded as in the file, so that what is measured is what ships."""
    weights = np.append(model.coef_[0], model.intercept_)
    return np.asarray(np.round(weights / WEIGHT_STEP) * WEIGHT_STEP, np.float32)
