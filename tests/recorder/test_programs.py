"""Programs of several predictors, on real DSPy: their conversations, advice and export."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import count

import dspy
import polars as pl
import pytest

import ctxrot_pipeline
from examples import three_versions
from examples.scripted_model import Reply, prompt_tokens
from tests.recorder.programs import echo_script, lookup, react, topic_of
from tests.support import cli, measured, run_fleet


def stuck_script(request):
    """It looks the same thing up six times."""
    if "`next_thought`" not in str(request["messages"][0]):
        return Reply(f"Words on {topic_of(request)}.")
    turn = json.dumps(request["messages"]).count("Still looking")
    if turn < 6:
        return Reply("Still looking.", "search", {"topic": topic_of(request)})
    return Reply("Nothing.")


def search(topic: str) -> str:
    """Search for a topic."""
    return " ".join(f"Line {n} on {topic}." for n in range(700))


class Program(dspy.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.agent = shape, react(search)
        self.planner, self.writer = dspy.Predict("question -> plan"), dspy.Predict("notes -> text")

    def forward(self, question):
        self.planner(question=question)
        if self.shape == "parallel":
            dspy.Parallel(num_threads=2)([(self.agent, {"question": question})])
        else:
            for _ in range(2 if self.shape == "twice" else 1):
                self.agent(question=question)
        return self.writer(notes=question)

    async def aforward(self, question):
        await self.planner.acall(question=question)
        await asyncio.gather(self.agent.acall(question=question))
        return await self.writer.acall(notes=question)


def report_of(recording, folder, **settings):
    assert recording.callback.flush()
    return run_fleet(recording.path, folder / "out", **settings)


def test_a_react_is_judged_the_same_wherever_it_stands(record, tmp_path):
    recording, question = record(stuck_script), "topic-a"
    react(search)(question=question)
    for shape in ("chain", "parallel"):
        Program(shape)(question=question)
    asyncio.run(Program("async").acall(question=question))
    Program("twice")(question=question)
    # A quarter of this window is less than what the writer reads less than the agent.
    out = report_of(recording, tmp_path, context_window=40_000)

    def figures(key):
        session = out.sessions.filter(session_key=key).row(0, named=True)
        found = out.findings.filter(session_key=key).select("kind", "occurrences", "wasted_tokens")
        saved = out.replays.filter(session_key=key).sort("policy")["saved_tokens"].to_list()
        signal = round(session["signal_percent"], 6)
        return sorted(found.rows()), session["grade"], signal, session["compactions"], saved

    bare, *others, twice = map(figures, out.sessions["session_key"])
    findings, grade, signal, compactions, saved = bare
    assert ("loop" in [kind for kind, *_ in findings], grade, compactions) == (True, "F", 0)
    assert max(saved) > 10_000
    assert others == [bare] * 3
    assert out.sessions["rot_score"].head(4).n_unique() == 1
    assert twice[:4] == (sorted(findings * 2), grade, signal, 0)
    assert twice[4] == [2 * each for each in saved]
    # Charts show the main thread.
    peaks = out.steps.filter(thread="main").group_by("session_key").agg(pl.max("context_tokens"))
    assert set(peaks["context_tokens"]) == {out.sessions["peak_context_tokens"].max()}
    meaningless = out.sessions.select("turns_remaining", "drift_ratio", "cadence", "entropy")
    assert meaningless.count().row(0) == (0, 0, 0, 0)
    assert "Output format" not in out.markdown


@pytest.mark.parametrize("store_content", [True, False])
def test_each_predictor_and_each_run_of_an_agent_is_a_conversation(record, store_content):
    recording = record(stuck_script, store_content=store_content)
    Program("twice")(question="topic-a")
    assert recording.callback.flush()
    ledger = measured(recording.path)
    threads = ledger.steps.group_by("thread", maintain_order=True).agg(pl.first("predictor"))
    assert threads["predictor"].to_list() == ["planner", "agent.react", "agent.react", "writer"]
    assert ledger.sessions["title"].item() == ("topic-a" if store_content else None)


def test_one_predictor_holds_a_conversation_only_where_its_calls_build_on_each_other(record):
    numbers = count()
    recording = record(lambda request: Reply(f"Draft number {next(numbers)}."))

    class Repeating(dspy.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.improve = dspy.Predict("text -> mark"), dspy.Predict("text -> better")

        def forward(self, text):
            for document in ("A letter.", "A will.", "A deed."):
                self.rate(text=document)
            for _ in range(3):
                text = self.improve(text=text).better

    Repeating()(text="A first try.")
    assert recording.callback.flush()
    steps = measured(recording.path).steps
    threads = steps.group_by("predictor").agg(pl.col("thread").n_unique())
    assert dict(threads.rows()) == {"rate": 3, "improve": 1}


def with_demos(predictor, count):
    predictor.demos = [
        dspy.Example(question=f"Case {n}: " + "facts " * 900, plan=f"Plan {n}.")
        for n in range(count)
    ]


def test_the_example_names_what_to_ship_and_trim_and_the_saving_is_met_live(
    record, tmp_path, monkeypatch
):
    recording, examples = record(three_versions.decide), three_versions.examples(6)

    def spent(change=""):
        """Evaluates each version after running this code on it."""
        for version, sizes in three_versions.VERSIONS.items():
            program = three_versions.Historian(*sizes)
            with_demos(program.planner, 8)
            exec(change, {"program": program, "ctxrot_pipeline": ctxrot_pipeline, "model": model})
            with recording.callback.tagged(version=version):
                dspy.Evaluate(devset=examples, metric=three_versions.is_right)(program)
        return sum(cost for (cost,) in recording.rows("lm_calls", "cost"))

    model = recording.lm.model
    before = spent()
    out = report_of(recording, tmp_path)
    assert "`Ship version=careful`" in out.markdown.partition("Which to ship")[2]
    policy, demos = out.summary["advice"][:2]
    assert (policy["basis"], policy["predictors"][0]) == ("policy", "researcher.react")
    assert (demos["setting"], demos["predictors"]) == ("max_demos", ["planner"])
    assert "for researcher.react" in out.markdown

    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.toml").write_text(policy["snippet"])
    address = f"'chat', api_base={recording.model.api_base!r}, api_key='x', cache=False, policy="
    lines = [line[4:] for line in policy["snippet"].splitlines() if line.startswith("#   ")]
    after = spent("\n".join([*lines, demos["snippet"]]).replace("policy=", address)) - before
    predicted = out.summary["advice_together"]["share"]
    assert predicted > 0.15
    assert 1 - after / before == pytest.approx(predicted, abs=0.02)


def test_two_demos_are_enough_for_advice(record, tmp_path):
    recording, program = record(stuck_script), Program("chain")
    program.agent = lambda question: None
    with_demos(program.planner, 2)
    program(question="topic-a")
    (advice,) = report_of(recording, tmp_path).summary["advice"]
    assert advice["snippet"] == "program.planner.demos = program.planner.demos[:1]"


def test_the_export_says_how_each_run_ended_and_what_it_was_asked(record):
    recording = record(echo_script)
    for topic, iterations, score in (("a", 9, 1), ("b", 1, 0), ("c", 9, 0), ("d", 9, None)):
        react(lookup, max_iters=iterations)(question=f"topic-{topic}")
        if score is not None:
            recording.callback.set_score(score)
    assert recording.callback.flush()
    lines = cli("export", "--db", recording.path, "--all", "--tokenizer", "chars").stdout
    records = list(map(json.loads, lines.splitlines()))
    assert [each["task"]["description"] for each in records] == [f"topic-{t}" for t in "abcd"]
    assert [each.get("outcome") for each in records] == [
        {"success": True, "terminal_state": "goal_reached", "reward": 1},
        {"success": False, "terminal_state": "interrupted", "reward": 0},
        {"success": False, "reward": 0},
        None,
    ]


def test_all_is_not_called_well_where_a_conversation_could_not_be_replayed(record, tmp_path):
    numbers = count()
    recording = record(lambda request: Reply(f"Draft number {next(numbers)}."))

    class Rewriting(dspy.Module):
        def __init__(self):
            super().__init__()
            self.plan, self.improve = dspy.Predict("text -> plan"), dspy.Predict("text -> better")

        def forward(self, text):
            self.plan(text=text)
            for _ in range(4):
                text = self.improve(text=text).better

    Rewriting()(text="A first try.")
    markdown = report_of(recording, tmp_path).markdown
    assert "No policy was tried on all or part of 1 session" in markdown
    assert "All is well" not in markdown


def test_caching_is_advised_for_the_agent_and_not_for_a_lone_call(record, tmp_path):
    def uncached(request):
        reply, size = stuck_script(request), prompt_tokens(request)
        usage = {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9}
        return replace(reply, usage={**usage, "prompt_tokens_details": {"cached_tokens": 0}})

    recording, program = record(uncached), Program("chain")
    with_demos(program.planner, 1)
    program(question="topic-a")
    assert recording.callback.flush()
    with closing(sqlite3.connect(recording.path)) as db, db:
        db.execute("UPDATE lm_calls SET model = 'anthropic/claude-sonnet-4-5', cost = NULL")
    advice = report_of(recording, tmp_path).summary["advice"]
    (caching,) = (each for each in advice if each["setting"] == "prompt_caching")
    assert (caching["predictors"][0], "planner" in caching["snippet"]) == ("agent.react", False)


def test_a_cap_saves_as_much_of_a_recording_without_content(record, tmp_path):
    saved = []
    for store_content in (True, False):
        recording = record(stuck_script, store_content=store_content)
        react(search)(question="topic-a")
        out = report_of(recording, tmp_path / str(store_content), tokenizer="gpt2")
        latest = out.sessions["session_key"][-1]
        saved.append(
            out.replays.filter(session_key=latest, policy="cap-outputs")["saved_tokens"].item()
        )
    assert saved[1] == pytest.approx(saved[0], rel=0.05)
