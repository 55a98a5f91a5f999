"""Scores, purposes, predictors and tags, from real DSPy."""

import json
import shutil
from collections import Counter

import dspy
import polars as pl
import pytest

from ctxrot_pipeline import CtxRotStore
from ctxrot_pipeline.config import Filters
from tests.recorder.programs import echo_script, react
from tests.recorder.rag import Rag, decide, examples, judged, retrieve
from tests.support import FIXTURES, cli, run_fleet


def report_of(recording, tmp_path, **settings):
    assert recording.callback.flush()
    return run_fleet(recording.path, tmp_path / "out", **settings)


def test_two_versions_are_scored_and_compared_example_by_example(record, tmp_path):
    recording = record(decide)
    for version, passages, threads in (("narrow", 2, 1), ("wide", 4, 4)):
        with recording.callback.tagged(version=version):
            dspy.Evaluate(devset=examples(15), metric=judged, num_threads=threads)(Rag(passages))
    Rag(1)(question="And plot 3?")
    out = report_of(recording, tmp_path)
    assert Counter(out.sessions["purpose"]) == {"evaluation": 30, "judge": 30, "run": 1}
    assert out.sessions.filter(purpose="run").select("tags", "success").row(0) == (None, None)
    # Each score is with the session that earned it.
    answers = {
        id: "unknown" not in text
        for id, text in recording.rows("lm_calls", "session_id", "completion")
    }
    scored = out.sessions.filter(purpose="evaluation")
    assert scored["success"].to_list() == [answers[id] for id in scored["session_id"]]
    assert ("6 of 15" in out.markdown, "12 of 15" in out.markdown) == (True, True)
    assert (out.totals["calls"], out.totals["scored_sessions"]) == (92, 31)
    assert out.sessions.filter(purpose="judge")["rot_score"].null_count() == 30
    assert set(out.steps["predictor"]) == {"rewrite", "respond.predict", "self"}
    assert "`self (judge)` | 30 |" in out.markdown

    result = json.loads(cli("compare", out.folder, "--by", "version", "--json").stdout)
    (match,) = result["matches"]
    assert (result["to_ship"], match["paired_examples"]) == ("wide", 15)
    score, cost = match["changes"][:2]
    assert (score["before"], score["after"], cost["verdict"]) == (0.4, 0.8, "worse")
    # Six of 15 examples are gained and none is lost. Agresti and Min add a half to each case.
    assert score["high"] == pytest.approx((6 + 1.96 * (7 - 36 / 17) ** 0.5) / 17, rel=0.001)
    printed = cli("compare", out.folder, "--by", "version").stdout
    assert "Ship version=wide." in printed
    assert "costs most is respond.predict" in printed
    assert cli("compare", out.folder, "--by", "colour").exit_code == 2

    wide = report_of(
        recording, tmp_path, filters=Filters(tags=("version=wide",)), purposes=("judge",)
    )
    assert wide.sessions.height == 30
    assert set(wide.sessions.drop_nulls("rot_score")["purpose"]) == {"judge"}


def test_an_optimisers_trials_are_billed_apart_and_its_demos_are_a_part(record, tmp_path):
    recording = record(decide)
    optimiser = dspy.BootstrapFewShotWithRandomSearch(
        metric=lambda example, prediction, trace=None: example.answer == prediction.answer,
        num_candidate_programs=0,
        num_threads=2,
        max_labeled_demos=0,
    )
    optimiser.compile(Rag(1), trainset=examples(3))
    compiled = dspy.BootstrapFewShot(max_labeled_demos=0).compile(Rag(5), trainset=examples(4))
    compiled(question="What grew on plot 9?")
    out = report_of(recording, tmp_path)
    (key,) = out.sessions.filter(pl.col("purpose") != "optimisation")["session_key"]
    assert out.steps.filter(session_key=key)["predictor"].to_list() == [
        "rewrite",
        "respond.predict",
    ]
    parts = dict(
        out.spend.filter(session_key=key).group_by("part").agg(pl.col("tokens").sum()).rows()
    )
    assert parts["demos"] > 3 * parts["user"]
    assert out.totals["calls"] == len(recording.model.log)
    # Trials that failed are in no count of failures, as they are in no success rate.
    assert out.sessions.filter(success=False).height > 0
    assert "outcome=failure" not in out.html
    assert out.totals["scored_sessions"] == 1


def test_a_plain_function_that_fails_and_scores_that_other_code_sets(record):
    recording = record(decide)
    rag = Rag(5)

    def program(question):
        answer = rag(question=question)
        return answer if "plot 0" in question else 1 / 0

    dspy.Evaluate(devset=examples(2), metric=lambda *_: 0.75, num_threads=2, failure_score=-1)(
        program
    )
    rag(question="And plot 3?")
    recording.callback.set_score(True)
    assert sorted(recording.rows("sessions", "score")) == [(-1,), (0.75,), (1,)]
    with pytest.raises(ValueError, match="finite"):
        recording.callback.set_score(float("nan"))


def test_a_run_without_an_outcome_is_unknown_and_a_flushed_file_is_whole(record, tmp_path):
    recording = record(lambda request: echo_script(request, turns=9))
    agent = react(max_iters=2)
    agent(question="topic-a")
    assert recording.callback.flush()
    out = run_fleet(shutil.copy(recording.path, tmp_path / "copy.db"), tmp_path / "out")
    assert (out.session["out_of_iterations"], out.session["success"]) == (True, None)
    assert out.session["steps"] == len(recording.model.log)
    assert set(out.steps["predictor"]) <= dict(agent.named_predictors()).keys()


def test_a_store_of_version_1_is_upgraded_with_every_row(record, tmp_path):
    path = shutil.copy(FIXTURES / "store-1.db", tmp_path / "old.db")
    old = CtxRotStore(FIXTURES / "store-1.db", read_only=True)
    recording = record(decide, path=path)
    Rag(1)(question="And plot 3?")
    recording.callback.set_score(0.25)
    new = CtxRotStore(path)
    *earlier, latest = new.get_session_ids()
    assert earlier == old.get_session_ids()
    for id in earlier:
        assert new.get_session(id) == old.get_session(id)
        assert new.get_lm_calls_full(id) == [
            {**c, "predictor": None} for c in old.get_lm_calls_full(id)
        ]
    assert new.get_session(latest)["score"] == 0.25


def matches(example, prediction, trace=None):
    return example.answer == prediction.answer


def compared(recording, tmp_path, key):
    out = report_of(recording, tmp_path)
    return json.loads(cli("compare", out.folder, "--by", key, "--json").stdout), out


@pytest.mark.parametrize("threads", [1, 3])
def test_judges_that_a_metric_runs_in_parallel_are_judges(record, threads):
    recording = record(decide)

    def panel(example, prediction):
        asked = dspy.Example(expected=example.answer, given=prediction.answer)
        judge = dspy.Predict("expected, given -> verdict")
        judge.batch([asked.with_inputs("expected", "given")] * 2, num_threads=2)
        return 0.5

    dspy.Evaluate(devset=examples(3), metric=panel, num_threads=threads)(Rag(1))
    assert Counter(recording.rows("sessions", "purpose", "score")) == {
        ("evaluation", 0.5): 3,
        ("judge", None): 6,
    }


def test_an_evaluation_that_is_cut_short_keeps_the_scores_so_far(record):
    recording = record(decide)
    scores = iter([0.25, 1])
    with pytest.raises(Exception, match="cancelled"):
        dspy.Evaluate(
            devset=examples(4), metric=lambda *_: next(scores), num_threads=1, max_errors=1
        )(Rag(1))
    assert recording.rows("sessions", "score")[:3] == [(0.25,), (1,), (None,)]


def test_dspys_cache_does_not_make_the_second_version_the_cheaper(record, tmp_path):
    dspy.cache.reset_memory_cache()
    recording = record(decide, cache=True)
    for version in "ab":
        with recording.callback.tagged(version=version):
            dspy.Evaluate(devset=examples(5), metric=matches, num_threads=1)(Rag(2))
    result, out = compared(recording, tmp_path, "version")
    (match,) = result["matches"]
    cost = match["changes"][1]
    assert cost["before"] == pytest.approx(out.totals["cost_usd"] / 5)
    assert (cost["after"], result["to_ship"]) == (pytest.approx(cost["before"]), "a")
    first, second = result["groups"]
    assert (first["cached_calls"], second["cached_calls"]) == (0, 10)
    assert second["dearest_share"] == pytest.approx(first["dearest_share"])

    # Where the run paid for nothing, the listed prices stand in.
    for version in "cd":
        with recording.callback.tagged(again=version):
            dspy.Evaluate(devset=examples(5), metric=matches, num_threads=1)(Rag(2))
    assert recording.callback.flush()
    filters = Filters(tags=("again=c", "again=d"))
    out = run_fleet(recording.path, tmp_path / "again", filters=filters)
    (match,) = json.loads(cli("compare", out.folder, "--by", "again", "--json").stdout)["matches"]
    assert match["changes"][1]["after"] == pytest.approx(cost["before"])


def test_the_sessions_of_a_plain_function_on_one_example_are_compared_as_one(record, tmp_path):
    recording, rag = record(decide), Rag(2)
    evaluate = dspy.Evaluate(devset=examples(4), metric=matches, num_threads=2)

    def function(question):
        return rag.respond(
            context=retrieve(rag.rewrite(question=question).query, 2), question=question
        )

    # Evaluating one of them twice must not double its cost.
    for shape, program in (("module", rag), ("function", function), ("function", function)):
        with recording.callback.tagged(shape=shape):
            evaluate(program)
    result, _ = compared(recording, tmp_path, "shape")
    (match,) = result["matches"]
    assert match["paired_examples"] == 4
    assert result["groups"][1]["cost_usd"] == pytest.approx(result["groups"][0]["cost_usd"])
    for change in match["changes"]:
        assert change["after"] == pytest.approx(change["before"]), change["metric"]


class Parts(dspy.Module):
    def __init__(self):
        super().__init__()
        self.best = dspy.BestOfN(dspy.ChainOfThought("question -> query"), 2, lambda *_: 0, 1)
        self.once = dspy.Refine(dspy.Predict("question -> query"), 1, lambda *_: 1, 1)
        self.hops = [None, Rag(1)]
        self.by_name = {"last": dspy.Predict("question -> answer")}

    def forward(self, question):
        for part in (self.best, self.once, self.hops[1], self.by_name["last"]):
            prediction = part(question=question)
        return prediction


def test_copied_listed_and_compiled_parts_have_the_programs_own_names(record):
    recording, program = record(decide), Parts()
    names = [name for name, _ in program.named_predictors()]
    example = dspy.Example(question="What grew on plot 2?").with_inputs("question")
    program.hops[1] = dspy.BootstrapFewShot(max_bootstrapped_demos=0).compile(
        Rag(1), trainset=[example]
    )
    program(question="What grew on plot 1?")
    assert [name for (name,) in recording.rows("lm_calls", "predictor")] == [names[0], *names]


def test_naming_a_predictor_does_not_go_through_the_modules_data(record):
    visited = []

    class Corpus(list):
        def __iter__(self):
            return (visited.append(each) or each for each in super().__iter__())

    recording, rag = record(decide), Rag(1)
    rag.corpus = Corpus(range(10_000))
    rag(question="What grew on plot 1?")
    assert recording.rows("lm_calls", "predictor") == [("rewrite",), ("respond.predict",)]
    assert len(visited) < 100
