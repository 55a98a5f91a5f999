"""Real DSPy programs against a scripted model, whose own log is the truth."""

import asyncio
import copy
import json
import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dspy
import pytest
from dspy.utils.callback import BaseCallback

from ctxrot_pipeline import CtxRotCallback, CtxRotStore, analyze_session, run_pipeline
from examples.scripted_model import Reply
from tests.recorder.programs import (
    CLOSING_CALLS,
    IS_OLD_DSPY,
    Wrapper,
    echo_script,
    lookup,
    react,
    rlm,
    topic_of,
)

USAGE = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "reasoning_tokens")


def billed(response):
    usage = response["usage"]
    return (
        usage["prompt_tokens"],
        usage["completion_tokens"],
        usage["prompt_tokens_details"]["cached_tokens"],
        usage["completion_tokens_details"]["reasoning_tokens"],
    )


def assert_each_session_holds_its_own(recording, topics):
    """Every call of the server's log is in the session of its topic, and nowhere else."""
    store, seen = CtxRotStore(recording.path, read_only=True), {}
    for session_id in store.get_session_ids():
        calls = store.get_lm_calls_full(session_id)
        topic = seen[session_id] = topic_of({"messages": calls[0]["messages_json"]})
        served = [billed(sent) for asked, sent in recording.model.log if topic_of(asked) == topic]
        assert [tuple(call[name] for name in USAGE) for call in calls] == served
        assert all(f"{topic}." in call["completion"] for call in calls)
        assert all(topic in call["messages_json"] for call in calls)
        lookups = [t for t in store.get_tool_calls_full(session_id) if t["tool_name"] == "lookup"]
        assert [(t["after_seq"], t["output_text"]) for t in lookups] == [
            (seq, lookup(topic)) for seq in (1, 2)
        ]
        assert store.get_session(session_id)["terminal_state"] == "completed"
    assert sorted(seen.values()) == sorted(topics)
    return seen


def topics(count):
    # Of different lengths, so that token counts tell them apart too.
    return [f"topic-{number}x{'y' * 8 * number}" for number in range(count)]


def test_a_react_run_is_recorded_whole(record):
    recording = record()
    react()(question="topic-a")
    assert assert_each_session_holds_its_own(recording, ["topic-a"]) == {
        recording.callback.session_id: "topic-a"
    }
    (session,) = recording.rows("sessions")
    assert (session["mode"], session["model"]) == ("react", "openai/gpt-4o-mini")
    assert session["out_of_iterations"] == 0
    assert session["started_at"] < session["ended_at"]
    for call in recording.rows("lm_calls"):
        fresh = call["prompt_tokens"] - call["cache_read_tokens"]
        price = 0.15 * fresh + 0.075 * call["cache_read_tokens"] + 0.6 * call["completion_tokens"]
        assert call["cost"] == pytest.approx(price / 1e6)
        assert call["duration_ms"] >= 0
    assert "lookup" in recording.rows("lm_calls")[0]["completion"]
    tool = recording.rows("tool_calls")[0]
    assert json.loads(tool["input_json"]) == {"kwargs": {"topic": "topic-a"}}
    assert 50 < tool["output_tokens_est"] < 100


def test_without_store_content_no_text_reaches_the_file(record):
    recording = record(store_content=False)
    react()(question="topic-secret")
    assert recording.rows("lm_calls", *USAGE) == [billed(sent) for _, sent in recording.model.log]
    recording.callback.close()
    assert b"topic-secret" not in recording.path.read_bytes()
    result = analyze_session(CtxRotStore(recording.path), recording.callback.session_id)
    assert (result["has_content"], result["repetition"]) == (False, None)


def test_a_loop_is_found_at_once_and_running_out_of_iterations_is_noted(record, tmp_path):
    def stuck(request):
        is_forced = isinstance(request.get("tool_choice"), dict)
        return Reply("Once more, then.", None if is_forced else "lookup", {"topic": "topic-a"})

    recording = record(stuck)
    tagged = CtxRotCallback(recording.path, True, tags={"version": "7"})
    with dspy.context(callbacks=[tagged]):
        react(max_iters=5)(question="topic-a")
    result = analyze_session(CtxRotStore(recording.path, read_only=True), tagged.session_id)
    assert result["summary"]["onset_iteration"] == 2
    fleet = run_pipeline(recording.path, tmp_path / "out", tokenizer="chars")
    assert fleet.sessions.select("flagged", "out_of_iterations", "tags").rows() == [
        (True, True, '{"version": "7"}')
    ]
    assert fleet.problems.is_empty()


class SlowCallback(BaseCallback):
    def on_lm_end(self, call_id, outputs, exception=None):
        time.sleep(0.005)


@pytest.mark.parametrize("slow_first", [True, False])
def test_sixteen_agents_beside_a_slow_callback_never_share_a_row(record, slow_first):
    recording, agent = record(), react()
    callbacks = [recording.callback, SlowCallback()]
    dspy.configure(callbacks=callbacks[::-1] if slow_first else callbacks)

    def ask(topic):
        agent(question=topic)
        time.sleep(0.01)
        return recording.callback.session_id, topic

    with ThreadPoolExecutor(16) as pool:
        own_ids = dict(pool.map(ask, topics(32)))
    assert assert_each_session_holds_its_own(recording, topics(32)) == own_ids


def with_parallel(agent, questions):
    dspy.Parallel(num_threads=4)([(agent, {"question": question}) for question in questions])


def with_evaluate(agent, questions):
    examples = [dspy.Example(question=question).with_inputs("question") for question in questions]
    dspy.Evaluate(devset=examples, metric=lambda *_: 1, num_threads=4)(agent)


def gathered(call, questions):
    async def gather():
        await asyncio.gather(*(call(question=question) for question in questions))

    asyncio.run(gather())


def with_streamify(agent, questions):
    async def drain(question):
        async for _ in dspy.streamify(agent)(question=question):
            pass

    gathered(drain, questions)


@pytest.mark.parametrize(
    "run_all",
    [
        with_parallel,
        with_evaluate,
        with_streamify,
        pytest.param(lambda agent, asked: gathered(agent.acall, asked), id="acall"),
        pytest.param(lambda agent, asked: gathered(dspy.asyncify(agent), asked), id="asyncify"),
    ],
)
def test_each_way_of_running_agents_at_once(record, run_all):
    recording = record()
    run_all(react(), topics(6))
    assert recording.callback.session_id in assert_each_session_holds_its_own(recording, topics(6))


def test_parallel_branches_of_one_module_are_threads_of_its_session(record, tmp_path):
    recording = record()
    second = CtxRotCallback(tmp_path / "second.db")
    dspy.configure(callbacks=[recording.callback, second])
    Wrapper(lambda question: with_parallel(react(), topics(3)))(question="")
    assert recording.rows("sessions", "mode") == [("wrapper",)]
    threads = Counter(recording.rows("lm_calls", "thread"))
    assert list(threads.values()) == [2 + CLOSING_CALLS] * 3
    calls = {call["seq"]: call for call in recording.rows("lm_calls")}
    for tool in recording.rows("tool_calls"):
        if tool["tool_name"] == "lookup":
            assert tool["output_text"].split()[1] + "." in calls[tool["after_seq"]]["completion"]
    assert CtxRotStore(tmp_path / "second.db").get_session_ids() == [recording.callback.session_id]
    assert "ctxrot_call_ids" not in dspy.settings.config


def test_each_async_branch_keeps_one_thread(record):
    class Branches(dspy.Module):
        async def aforward(self):
            async def branch(topic):
                for _ in range(3):
                    await dspy.Predict("question -> answer").acall(question=topic)

            await asyncio.gather(*map(branch, topics(3)))

    recording = record()
    asyncio.run(Branches().acall())
    assert list(Counter(recording.rows("lm_calls", "thread", "completion")).values()) == [3] * 3


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: dspy.Predict("question -> answer", n=4),
        lambda: dspy.BestOfN(dspy.Predict("question -> answer"), 4, lambda *_: 0.0, threshold=1),
    ],
)
def test_samples_that_agree_are_no_loop(record, sampler):
    recording = record()
    sampler()(question="topic-a")
    result = analyze_session(CtxRotStore(recording.path), recording.callback.session_id)
    assert len(result["repetition"]) == len(recording.model.log)
    assert not result["summary"]["repetition_detected"]


@pytest.mark.skipif(not IS_OLD_DSPY, reason="later versions take immutable requests")
def test_a_prompt_is_stored_as_it_was_sent(record):
    recording, messages = record(), [{"role": "user", "content": "topic-a"}]
    recording.lm(messages=messages)
    messages[0]["content"] += " and more"
    (call,) = CtxRotStore(recording.path).get_lm_call_content(recording.callback.session_id)
    assert "more" not in call["messages_json"]


def test_a_module_inside_a_tool_is_a_sub_agent(record):
    def lookup(topic: str) -> str:
        """Ask a helper."""
        return "FOUND " + dspy.ChainOfThought("question -> answer")(question=topic).answer

    recording = record(partial(echo_script, turns=1))
    react(lookup)(question="topic-a")
    assert recording.rows("lm_calls", "thread", "parent_seq") == [
        ("main", None),
        ("sub-agent-1", 1),
        *[("main", None)] * CLOSING_CALLS,
    ]
    assert recording.rows("tool_calls", "after_seq")[0] == (1,)


def test_callbacks_heard_twice_or_sharing_a_store_record_each_call_once(record):
    recording = record()
    twin = CtxRotCallback(recording.path)
    dspy.configure(callbacks=[twin, recording.callback, recording.callback, twin])
    react()(question="topic-a")
    assert_each_session_holds_its_own(recording, ["topic-a"])


@pytest.mark.parametrize("history", [True, False])
def test_a_cache_hit_costs_nothing_and_stays_on_the_curve(record, tmp_path, history):
    recording, think = record(cache=True), dspy.ChainOfThought("question -> answer")
    with dspy.context(disable_history=not history):
        for _ in range(2):
            think(question=f"topic-cached{history}")
    ((_, response),) = recording.model.log
    fleet = run_pipeline(recording.path, tmp_path / "out", tokenizer="chars")
    steps = fleet.sessions.join(fleet.steps, on="session_key", suffix="_", maintain_order="left")
    if IS_OLD_DSPY and not history:
        # Its hooks get only the text, so tokens are estimated and a hit can't be told.
        assert steps["context_estimated"].all()
    else:
        assert steps["context_tokens"].to_list() == [billed(response)[0]] * 2
        assert steps["cost_source"].to_list() == [
            "recorded" if history else "computed",
            "cache_hit",
        ]
        assert steps["cost_usd"][0] > steps["cost_usd"][1] == 0


def test_usage_is_found_when_the_lm_keeps_no_history_of_its_own(record):
    recording = record()
    with dspy.context(max_history_size=0):
        react()(question="topic-a")
    assert_each_session_holds_its_own(recording, ["topic-a"])


def test_a_failed_call_holds_its_error_and_nothing_of_the_call_before(record):
    def failing(request):
        is_first = "FOUND" not in json.dumps(request["messages"])
        return echo_script(request) if is_first else Reply("no capacity", status=400)

    recording = record(failing)
    with pytest.raises(Exception, match="no capacity"):
        react()(question="topic-a")
    good, *failed = recording.rows("lm_calls", "error", "completion", "prompt_tokens", "cost")
    assert good[0] is None
    assert {("no capacity" in row[0], *row[1:]) for row in failed} == {(True, None, None, None)}
    assert recording.rows("sessions", "terminal_state") == [("errored",)]


def test_a_cancelled_run_is_not_completed(record):
    recording = record(lambda request: time.sleep(0.5) or echo_script(request))

    async def cancel_soon():
        await asyncio.wait_for(dspy.Predict("question -> answer").acall(question="topic-a"), 0.2)

    with pytest.raises(TimeoutError):
        asyncio.run(cancel_soon())
    assert recording.rows("sessions", "terminal_state") == [("errored",)]


def test_odd_tool_results_and_failures_never_reach_the_agent(record):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    def fail():
        raise KeyError

    tools = [dspy.Tool(f, name="t") for f in (Unprintable, lambda: "cut \ud83d", lambda: 0, fail)]
    recording = record()
    with pytest.raises(KeyError):
        Wrapper(lambda question: [tool() for tool in tools])(question="")
    assert recording.rows("tool_calls", "output_text", "error") == [
        ("<Unprintable>", None),
        ("cut \ufffd", None),
        ("0", None),
        (None, "KeyError"),
    ]
    assert recording.callback.dropped == 0


def test_a_call_outside_any_module_is_a_session_of_its_own(record):
    recording = record()
    recording.lm("topic-a")
    assert recording.rows("sessions", "mode", "terminal_state") == [("lm", "completed")]
    assert recording.rows("lm_calls", *USAGE) == [billed(recording.model.log[0][1])]


def test_the_callback_survives_being_copied_and_pickled(record):
    recording = record()
    assert copy.deepcopy(recording.callback) is recording.callback
    with dspy.context(callbacks=[pickle.loads(pickle.dumps(recording.callback))]):
        react()(question="topic-a")
    assert_each_session_holds_its_own(recording, ["topic-a"])


def rlm_script(*code):
    def script(request):
        if len(request["messages"]) == 1:
            return Reply("the same short answer")
        turn = json.dumps(request["messages"][1:]).count("Plan number")
        return Reply(f"Plan number {turn}.", fields={"code": code[min(turn, len(code) - 1)]})

    return script


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_rlm_calls_are_actions_and_sub_queries_of_them(record, sandbox_command, is_wrapped):
    recording = record(
        rlm_script(
            "print(llm_query('first part'), lookup(topic='topic-a'))",
            "print(llm_query_batched(['second part', 'third part']))",
            "SUBMIT(answer='done')",
        )
    )
    program = rlm(sandbox_command, tools=[lookup])
    assert (Wrapper(program) if is_wrapped else program)(question="topic-a").answer == "done"
    assert recording.rows("lm_calls", "call_type", "iteration", "parent_seq") == [
        ("action", 1, None),
        ("sub_query", 1, 1),
        ("action", 2, None),
        ("sub_query", 2, 3),
        ("sub_query", 2, 3),
        ("action", 3, None),
    ]
    served = sorted(billed(sent) for _, sent in recording.model.log)
    assert sorted(recording.rows("lm_calls", *USAGE)) == served
    assert recording.rows("sessions", "out_of_iterations") == [(0,)]
    # DSPy 3.1 calls an RLM's tools without telling any callback.
    assert recording.rows("tool_calls", "after_seq") == ([] if IS_OLD_DSPY else [(1,)])
    result = analyze_session(CtxRotStore(recording.path), recording.callback.session_id)
    assert not result["summary"]["repetition_detected"]


def test_an_rlm_that_never_submits_ran_out_of_iterations(record, sandbox_command):
    recording = record(rlm_script("print(1)"))
    rlm(sandbox_command, iterations=2)(question="topic-a")
    assert recording.rows("sessions", "out_of_iterations") == [(1,)]
    assert recording.rows("lm_calls", "call_type") == [("action",)] * 3


def test_the_store_grows_with_what_each_prompt_adds(record, tmp_path):
    sizes = []
    for turns in (20, 40):
        recording = record(partial(echo_script, turns=turns), path=tmp_path / f"{turns}.db")
        react(max_iters=50)(question="topic-a")
        sizes.append(sum(len(edits) for (edits,) in recording.rows("lm_calls", "prompt_edits")))
    assert sizes[1] < 2.1 * sizes[0]
    stored = CtxRotStore(recording.path).get_lm_call_content(recording.callback.session_id)
    prompts = [json.loads(call["messages_json"]) for call in stored]
    assert [json.dumps(prompt).count("FOUND") for prompt in prompts[:41]] == list(range(41))
    if IS_OLD_DSPY:
        assert prompts == [asked["messages"] for asked, _ in recording.model.log]
