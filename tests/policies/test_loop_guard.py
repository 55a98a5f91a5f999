"""The loop guard: live in each form of message, against the `loop` finding, and in a replay."""

import json
import logging

import pytest

from ctxrot_pipeline import ContextManager, LoopError, Savings
from ctxrot_pipeline.policies import notices
from tests.builders import call, mini, mini_reply, shell, user, worked
from tests.policies.providers import Anthropic, Chat, Responses
from tests.support import run_fleet, write_jsonl

WARNING = notices.LOOPING.format(times=3)
PAGE = "A long page of words. " * 200


def exchange(number, made):
    function = {"name": made["name"], "arguments": json.dumps(made["arguments"])}
    calls = [{"id": f"c{number}", "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": f"Attempt {number}.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": f"c{number}", "content": made["result"]},
    ]


def guarded(exchanges, manager=None):
    """The steps after which the model was warned, and the one after which it was stopped."""
    manager, messages, warned = manager or ContextManager("loop-guard"), [user("Go.")], []
    for number, added in enumerate(exchanges, start=1):
        messages += added
        try:
            if manager.manage(messages)[-1].get("content") == WARNING:
                warned.append(number)
        except LoopError:
            return warned, number
    return warned, None


def search(words, result=PAGE):
    return call("search", {"query": words}, result)


# Each has the steps after which the guard warns and stops.
RUNS = {
    "one call": ([search("a")] * 6, [3], 4),
    "a cycle": ([search("a"), search("b")] * 5, [6], 8),
    "retyped": ([call("get", {"Id": v}, PAGE) for v in (1, "1", 1.0, " 1", 1)], [3], 4),
    "times in results": ([search("a", f"No match found in {n} ms") for n in range(5)], [3], 4),
    "failing": ([shell("make", "Error: no rule")] * 5, [3], 4),
    "heeded": ([*[search("a")] * 3, search("b"), search("c")], [3], None),
    "paging": ([call("next_page", {}, f"Page {n}") for n in range(8)], [], None),
    "batch": ([search(f"item {n}", "Done") for n in range(8)], [], None),
    "waiting by result": ([call("job", {"id": 7}, "status: pending")] * 8, [], None),
    "waiting by name": ([call("wait_for_mail", {}, "Nothing")] * 8, [], None),
    "waiting by command": ([shell("sleep 5; cat log", "Step 2")] * 8, [], None),
}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    runs = {name: turns for name, (turns, *_) in RUNS.items()}
    runs["got out"] = [*[search("a")] * 6, search("b"), search("c")]
    records = [worked(*turns, "Done.", id=name) for name, turns in runs.items()]
    return run_fleet(write_jsonl(folder / "runs.jsonl", records), folder / "out")


def replay_of(out, name, policy="loop-guard"):
    key = out.sessions.filter(session_id=name)["session_key"].item()
    return out.replays.filter(session_key=key, policy=policy).row(0, named=True)


@pytest.mark.parametrize("name", RUNS)
def test_the_guard_the_finding_and_the_replay_agree(replayed, name):
    turns, warned, stopped = RUNS[name]
    assert guarded(map(exchange, range(99), turns)) == (warned, stopped)
    reasons = replayed.sessions.filter(session_id=name)["flag_reasons"].item()
    assert ("loop" in reasons) == bool(warned)
    row = replay_of(replayed, name)
    assert (row["calls"], row["reusing_calls"]) == ((stopped or len(turns)) + 1, 0)
    assert (row["saved_tokens"] != 0) == bool(warned)


def test_a_replay_gives_no_credit_for_ending_work_that_followed_a_loop(replayed):
    row = replay_of(replayed, "got out")
    assert (row["calls"], row["reusing_calls"]) == (7, 2)
    (advice, *_) = (each for each in replayed.summary["advice"] if each["setting"] == "loop")
    assert 'name = "loop-guard"' in advice["snippet"]
    assert "ended 1 session that got out" in advice["risk"]
    assert "loop-guard" not in [each["setting"] for each in replayed.summary["advice"]]


@pytest.mark.parametrize("form", [Chat, Anthropic, Responses])
@pytest.mark.parametrize("feeds_back", [False, True])
def test_it_works_beside_a_policy_in_each_form(form, feeds_back):
    api, messages = form(), [user("Go.")]
    manager = ContextManager("mask", keep=1, stop_loops=True)
    for number in range(4):
        api.check(sent := manager.manage(messages))
        messages = [*(sent if feeds_back else messages), *api.reply(sent, [f"c{number}"])]
        messages += api.results({f"c{number}": PAGE})
    assert json.dumps(sent).count(WARNING) == 1
    for _ in "ab":
        with pytest.raises(LoopError, match="kept calling look"):
            manager.manage(messages)
    last = manager.call(lambda managed: managed, messages, final=True)
    assert json.dumps(last).count(PAGE) == 1
    api.check(manager.manage([*messages, user("Try once more.")]))
    assert (manager.savings.loop_warnings, manager.savings.loop_stops) == (1, 1)


def test_a_new_manager_judges_a_stored_history_as_the_last_one_did():
    rounds = [message for n in range(4) for message in exchange(n, search("a"))]
    assert ContextManager("loop-guard").manage(rounds[:6])[-1]["content"] == WARNING
    with pytest.raises(LoopError):
        ContextManager("loop-guard").manage(rounds)
    resumed = [*rounds, user("Try once more.")]
    assert ContextManager("loop-guard").manage(resumed) == resumed


def test_what_the_user_asks_for_again_is_no_loop_and_a_reminder_excuses_none():
    done = {"role": "assistant", "content": "They pass."}
    asked = ([*exchange(n, shell("pytest")), done, user(f"Again, {n}.")] for n in range(8))
    assert guarded(asked) == ([], None)
    reminded = ([*exchange(n, shell("pytest")), user(f"Turn {n}.")] for n in range(8))
    assert guarded(reminded) == ([3], 4)
    answer = call("final_answer", {"answer": "Yes."}, "Yes.")
    assert guarded([*exchange(n, answer), user(f"And {n}?")] for n in range(8)) == ([], None)
    assert guarded(exchange(n, answer) for n in range(8)) == ([3], 4)


def test_new_pictures_and_repeatable_tools_are_let_through():
    def shots(data):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return call("screenshot", {}, [image])

    assert guarded(exchange(n, shots(n)) for n in range(8)) == ([], None)
    assert guarded(exchange(n, shots(0)) for n in range(8)) == ([3], 4)

    def scrolled(number, data):
        return [*exchange(number, call("scroll", {}, "Done")), user(shots(data)["result"])]

    assert guarded(scrolled(n, n) for n in range(8)) == ([], None)
    assert guarded(scrolled(n, 0) for n in range(8)) == ([3], 4)
    manager = ContextManager("loop-guard", repeatable_tools=["search"])
    assert guarded((exchange(n, search("a")) for n in range(8)), manager) == ([], None)


def test_the_advised_file_guards_an_agent_that_writes_its_commands(tmp_path):
    def step(n):
        reply = mini_reply(f"Thought {n}.\n\n```bash\ncat notes\n```", f"r{n}", 1000 * (n + 1))
        return [reply, user(f"<returncode>0</returncode>\n<output>\n{PAGE}</output>")]

    steps = list(map(step, range(9)))
    trace = write_jsonl(tmp_path / "run.jsonl", [mini(*(m for each in steps for m in each))])
    (advice,) = (
        each
        for each in run_fleet(trace, tmp_path / "out").summary["advice"]
        if each["setting"] == "loop"
    )
    (tmp_path / "policy.toml").write_text(advice["snippet"])
    assert guarded(steps, ContextManager(tmp_path / "policy.toml")) == ([3], 4)


@pytest.mark.parametrize("feeds_back", [False, True])
def test_the_manager_tells_what_it_cut_and_saved(feeds_back, caplog):
    caplog.set_level(logging.INFO, "ctxrot_pipeline.live")
    manager = ContextManager("baseagent", context_window=12_000, summarize=lambda _: "Notes.")
    plain = ContextManager("loop-guard")
    assert manager.savings == Savings()
    whole, sent = [user("Go.")], [user("Go.")]
    for number in range(5):
        added = exchange(number, search(f"page {number}", "x" * 20_000))
        whole += added
        sent = manager.manage(sent + added if feeds_back else whole)
        plain.manage(whole)
    savings = manager.savings
    assert (savings.calls, savings.cut_messages, savings.compactions) == (5, 5, 1)
    assert savings.dropped_messages == 6
    assert 7_500 < savings.summary_tokens < 8_000
    unmanaged = plain.savings.sent_tokens
    assert savings.sent_tokens + savings.saved_tokens == pytest.approx(unmanaged, abs=20)
    assert savings.saved_share == pytest.approx(1 - savings.sent_tokens / unmanaged, abs=0.001)
    lines = [each for each in caplog.messages if each.startswith("Context at turn")]
    assert len(lines) == 10
    assert lines[:2] == [
        "Context at turn 2: 5,021 tokens (83.7% of 6,000), cut to 2,515.",
        "Context at turn 2: 5,009 tokens.",
    ]
