"""What Copilot CLI, Pi, Qwen Code and OpenCode 2 write beyond a plain run."""

import pytest

from tests.support import measured
from tests.traces.formats import agent_runs as runs, databases
from tests.traces.formats.agent_runs import copilot_event, pi_entry, qwen_record
from tests.traces.formats.one_run import MODEL, TURNS, Turn, at

pytestmark = pytest.mark.figures_only


def calls(out):
    return out.steps.select("thread", "context_tokens").rows()


def held_at(out, step):
    """The results in the context of that step, by the step that asked for them."""
    results = out.messages.filter(role="tool").select("from_step", "entered_step", "left_step")
    return [asked for asked, came, left in results.rows() if came and came <= step < (left or 99)]


def commands(results):
    return [Turn(n, "bash", {"command": "sh check.sh"}, text) for n, text in enumerate(results, 1)]


def test_copilot_commands_fail_by_their_status_and_loop_whatever_their_shell(run):
    texts = [f"Expected three hives\n<shellId: {n} completed with exit code 2>" for n in range(4)]
    out = run(*runs.copilot(commands(texts)))
    assert out.tool_calls["failed"].to_list() == [True] * 4
    assert out.spans("loop") == [("loop", 1, 4)]


def test_a_copilot_sub_agent_is_a_thread_and_its_compaction_a_side_call(read):
    first, launch = TURNS[0], Turn(2, "task", {"prompt": "Count."}, "Twelve.")
    *asked, answer = runs.copilot_turn(launch)
    used = {"inputTokens": 2500, "outputTokens": 70, "model": MODEL}
    out = read(
        [
            *runs.copilot([first]),
            *asked,
            copilot_event("subagent.started", agent="helper", toolCallId=launch.id),
            *runs.copilot_turn(Turn(3, None), agent="helper"),
            answer,
            copilot_event("model.model_call_success", responseChunk={"usage": used}),
            copilot_event(
                "session.compaction_complete",
                success=True,
                summaryContent="Hives were counted.",
                compactionTokensUsed=used,
            ),
            *runs.copilot_turn(Turn(4, None)),
        ]
    )
    assert calls(out) == [
        ("main", 1000),
        ("main", 2000),
        ("helper", 3000),
        ("side call for a summary 4", 2500),
        ("main", 4000),
    ]
    assert out.steps["parent_step"][2] == 2
    assert out.steps.filter("after_compaction")["step"].to_list() == [5]
    assert (held_at(out, 5), out.problems.height) == ([], 0)
    assert out.messages.filter(part="summaries").height == 1


@pytest.mark.parametrize("goes_on", [True, False])
def test_older_copilot_totals_count_once_whether_or_not_they_go_on_after_a_resume(read, goes_on):
    def shutdown(requests, tokens):
        usage = {"inputTokens": tokens, "outputTokens": 10 * requests}
        metrics = {MODEL: {"requests": {"count": requests}, "usage": usage}}
        return copilot_event("session.shutdown", modelMetrics=metrics)

    out = read(
        [
            *runs.copilot(TURNS[:2], has_usage=False),
            shutdown(2, 3000),
            *runs.copilot_turn(TURNS[2], has_usage=False),
            shutdown(3, 8000) if goes_on else shutdown(1, 5000),
        ]
    )
    assert (out.steps["context_tokens"].sum(), out.steps["context_tokens"][2]) == (8000, 5000)


def test_pi_keeps_the_tail_at_a_compaction_and_bills_its_summary(read):
    usage = runs.pi_usage(Turn(7, None))
    summary = {"summary": "So far.", "firstKeptEntryId": "a3", "usage": usage}
    compaction = pi_entry("c", "t3", "compaction", **summary)
    out = read([*runs.pi(TURNS[:3]), compaction, *runs.pi_turn(TURNS[3], "c")])
    assert calls(out)[3:] == [("side call for a summary 4", 7000), ("main", 4000)]
    assert (held_at(out, 5), out.steps["model"][3]) == ([3], MODEL)


def test_pi_follows_its_user_to_another_branch_and_back(read):
    out = read([*runs.pi(TURNS[:3]), *runs.pi_turn(TURNS[3], "t1"), *runs.pi_turn(TURNS[4], "t3")])
    assert [held_at(out, step) for step in (3, 4, 5)] == [[1, 2], [1], [1, 2, 3]]


def test_a_pi_fork_does_not_pay_for_what_it_copied(read):
    out = read(runs.pi(parentSession="/gone.jsonl", timestamp=at(35)))
    assert out.steps["copied"].to_list() == [True] * 3 + [False] * 3


def test_pi_patches_its_tools_and_edits_its_context(read):
    def system(id, parent, **changes):
        return pi_entry(id, parent, message={"role": "system", "content": "", **changes})

    tools = [{"name": "read_file", "description": "Reads."}, {"name": "spray", "description": "x"}]
    out = read(
        [
            *runs.pi([]),
            system("s", "u", toolsAdded=tools),
            *runs.pi_turn(TURNS[0], "s"),
            *runs.pi_turn(TURNS[1], "t1"),
            system("s2", "t2", toolsRemoved=[{"name": "spray"}]),
            pi_entry("e", "s2", "context_edit", targetId="t1", replacement=None),
            *runs.pi_turn(TURNS[2], "e"),
        ]
    )
    offered = out.messages.drop_nulls("item").select("item", "used", "left_step")
    assert offered.rows() == [("read_file", True, None), ("spray", False, 3)]
    assert held_at(out, 3) == [2]


@pytest.mark.parametrize("has_its_file", [True, False])
def test_a_qwen_sub_agents_call_counts_once_and_at_its_models_price(read, has_its_file):
    inner = Turn(7, "read_file", {"path": "a.csv"}, "7")
    parent = runs.qwen(TURNS[:1], then=[runs.qwen_log(inner, subagent_id="helper-1")])
    own = runs.chained([runs.qwen_prompt("Count."), *runs.qwen_turn(inner, model=None)])
    own = [line | {"isSidechain": True, "agentId": "helper-1"} for line in own]
    out = read(parent, own) if has_its_file else read(parent)
    assert calls(out) == [("main", 1000), ("helper-1", 7000)]
    assert out.steps["cost_source"].to_list() == ["computed"] * 2
    assert out.tool_calls.height == (2 if has_its_file else 1)


def test_qwen_bills_the_call_that_compresses(read):
    kept = {"compressedHistory": [{"role": "user", "parts": [{"text": "So far."}]}]}
    then = [
        runs.qwen_log(Turn(7, None), prompt_id="compress-1"),
        qwen_record("system", subtype="chat_compression", systemPayload=kept),
        runs.qwen_log(TURNS[1]),
        *runs.qwen_turn(TURNS[1]),
    ]
    out = read(runs.qwen(TURNS[:1], then))
    assert calls(out) == [("main", 1000), ("side call for a summary 2", 7000), ("main", 2000)]
    assert (out.steps["after_compaction"][2], held_at(out, 3)) == (True, [])


def test_older_qwen_commands_fail_by_their_text_and_loop_whatever_their_process(run):
    texts = [f"Output: too few\nExit Code: 2\nProcess Group PGID: {70 + n}" for n in range(4)]
    turns = commands(texts)
    for turn in turns:
        turn.tool = "run_shell_command"
    out = run(*runs.qwen(turns))
    assert out.tool_calls["failed"].to_list() == [True] * 4
    assert out.spans("loop") == [("loop", 1, 4)]


def test_an_upgraded_opencode_store_counts_old_and_new_work_once(traces):
    databases.opencode_database(traces / "opencode.db")
    copied_and_continued = runs.opencode_2([*TURNS, Turn(7, None)])
    later = runs.opencode_2([Turn(8, None)], id="ses_later")
    runs.opencode_2_database(traces / "opencode.db", [*copied_and_continued, *later])
    out = measured(traces)
    assert sorted(out.steps["context_tokens"]) == list(range(1000, 9000, 1000))


def test_opencode_2_sub_agents_of_any_depth_are_threads(traces):
    child = runs.opencode_2([Turn(7, None)], id="ses_child", parentID="ses_main")
    grandchild = runs.opencode_2([Turn(8, None)], id="ses_grandchild", parentID="ses_child")
    runs.opencode_2_database(traces / "a.db", [*runs.opencode_2(), *child, *grandchild])
    out = measured(traces)
    assert (out.sessions.height, calls(out)[6:]) == (
        1,
        [("ses_child", 7000), ("ses_grandchild", 8000)],
    )
    # A sub-agent's task comes from its parent, and not from a person.
    assert out.messages.filter("is_turn")["thread"].to_list() == ["main"]


def test_opencode_2_compacts_and_fails_a_command_by_its_status(read):
    (export,) = runs.opencode_2(TURNS[:4])
    export["messages"][1]["content"][1]["state"]["metadata"] = {"exit": 5}
    compaction = {"type": "compaction", "status": "completed", "summary": "So far."}
    compaction |= {"metadata": {"keepID": "ses_main-3"}, "model": {"id": MODEL}}
    export["messages"].insert(4, compaction | {"tokens": runs.opencode_2_tokens(Turn(7, None))})
    out = read([export])
    assert calls(out)[3:] == [("side call for a summary 4", 7000), ("main", 4000)]
    assert (held_at(out, 5), out.tool_calls["failed"][0]) == ([3], True)


@pytest.mark.parametrize(("status", "failed"), [("0", False), (0.0, False), ("-9", True)])
def test_an_exit_status_is_read_however_it_is_spelled(read, status, failed):
    lines = runs.copilot(commands(["done"]))
    lines[-1]["data"]["shellExecution"] = {"exitCode": status}
    assert read(lines).tool_calls["error"].to_list() == [failed]


def test_the_calls_that_a_pi_tool_makes_are_tool_calls_outside_the_context(read):
    lines = runs.pi([Turn(1, "code", {"source": "go()"}, "ok")])
    inner = {"id": "n1", "name": "read", "arguments": {"path": "gone.csv"}, "status": "error"}
    lines[-1]["message"]["nestedCalls"] = {"calls": [inner]}
    out = read(lines)
    assert out.tool_calls.select("tool_name", "failed").rows() == [("code", False), ("read", True)]
    assert out.messages.filter(role="tool").height == 1


def test_a_command_loops_whatever_its_process_inside_gemini_clis_wrapping(run):
    text = "<untrusted_context>\nOutput: too few\nProcess Group PGID: {}\n</untrusted_context>"
    out = run(*runs.qwen(commands(map(text.format, range(70, 74)))))
    assert out.spans("loop") == [("loop", 1, 4)]
