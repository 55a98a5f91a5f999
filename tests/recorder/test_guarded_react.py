"""The loop guard on DSPy's ReAct: it ends with an answer, and saves what the replay said."""

import asyncio
import json
from itertools import cycle

import dspy
import pytest

import ctxrot_pipeline
from ctxrot_pipeline.policies import notices
from examples.scripted_model import serve
from tests.recorder.adapters import ADAPTERS, managed_lm, shelf, written
from tests.recorder.programs import IS_OLD_DSPY
from tests.recorder.test_programs import Program, report_of, stuck_script

WARNING = notices.LOOPING.format(times=3)


def never_learns(request):
    """It lists one shelf for as long as it may."""
    must_answer = "No turns remain" in json.dumps(request["messages"][-1])
    return written(request, None if must_answer else "shelf", {"number": 1})


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("max_iters", [4, 20])
def test_a_stopped_agent_still_answers(adapter, max_iters):
    agent = dspy.ReAct("question -> answer", tools=[shelf], max_iters=max_iters)
    with serve(never_learns) as server:
        lm = managed_lm(server, "loop-guard")
        with dspy.context(lm=lm, adapter=ADAPTERS[adapter]()):
            assert agent(question="How many?").answer == "Many."
            assert asyncio.run(agent.acall(question="And now?")).answer == "Many."
    warned = [WARNING in json.dumps(request["messages"]) for request, _ in server.log]
    assert warned == [False, False, False, True, True] * 2
    assert bool(lm.manager.savings.loop_stops) == (max_iters > 4)


def test_the_advised_guard_saves_what_the_replay_said(record, tmp_path, monkeypatch):
    def script(request):
        reply = stuck_script(request)
        if "No turns remain" in json.dumps(request["messages"][-1]):
            reply.tool = None
        return reply

    recording, program = record(script), Program("parallel")
    program(question="topic-a")
    before = sum(cost for (cost,) in recording.rows("lm_calls", "cost"))
    out = report_of(recording, tmp_path)
    advice = out.summary["advice"][0]
    names = ["agent.react", "agent.extract.predict"] if IS_OLD_DSPY else ["agent.react"]
    assert (advice["setting"], advice["predictors"]) == ("loop", names)
    replay = out.replays.filter(policy="loop-guard").row(0, named=True)
    assert f"still saves {replay['saved_usd'] / before:.0%}" in advice["risk"]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.toml").write_text(advice["snippet"])
    address = f"'chat', api_base={recording.model.api_base!r}, api_key='x', cache=False, policy="
    lines = [line[4:] for line in advice["snippet"].splitlines() if line.startswith("#   ")]
    known = {"program": program, "ctxrot_pipeline": ctxrot_pipeline, "model": recording.lm.model}
    exec("\n".join(lines).replace("policy=", address), known)
    program(question="topic-a")
    after = sum(cost for (cost,) in recording.rows("lm_calls", "cost")) - before
    assert 1 - after / before == pytest.approx(replay["saved_usd"] / before, abs=0.02)
    assert replay["reusing_calls"] == 0

    # The guarded run is read as one conversation, in which no person spoke.
    out = report_of(recording, tmp_path)
    guarded = out.sessions.sort("started_at").row(1, named=True)
    assert (guarded["steps"], guarded["compactions"]) == (replay["calls"], 0)
    assert out.steps.filter(session_key=guarded["session_key"])["thread"].n_unique() == 3
    assert out.turns.is_empty()


@pytest.mark.skipif(IS_OLD_DSPY, reason="Its ReAct takes no history.")
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_one_answer_to_many_questions_is_no_loop(adapter):
    tools = cycle(["shelf", None])
    agent, earlier = dspy.ReAct("question -> answer", tools=[shelf]), {}
    with serve(lambda request: written(request, next(tools), {"number": 1})) as server:
        lm = managed_lm(server, "loop-guard")
        with dspy.context(lm=lm, adapter=ADAPTERS[adapter]()):
            for sort in range(6):
                earlier = {"history": agent(question=f"Any of sort {sort}?", **earlier).history}
    savings = lm.manager.savings
    assert (savings.calls, savings.loop_warnings, savings.loop_stops) == (12, 0, 0)


@pytest.mark.skipif(IS_OLD_DSPY, reason="Its ReAct takes no history.")
def test_a_report_finds_no_loop_in_one_answer_to_many_questions(record, tmp_path):
    class Chat(dspy.Module):
        def forward(self):
            agent, earlier = dspy.ReAct("question -> answer", tools=[shelf]), {}
            for sort in range(6):
                earlier = {"history": agent(question=f"Any of sort {sort}?", **earlier).history}

    tools = cycle(["shelf", None])
    recording = record(lambda request: written(request, next(tools), {"number": 1}))
    Chat()()
    out = report_of(recording, tmp_path)
    assert out.sessions.select("steps", "flagged").rows() == [(12, False)]
    assert out.replays.filter(policy="loop-guard")["calls"].to_list() == [12]
