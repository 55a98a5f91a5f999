"""What each coding agent keeps beside the summary of a compaction."""

import pytest

from tests.traces.formats import agent_runs as runs, one_run
from tests.traces.formats.agent_runs import copilot_event, qwen_record
from tests.traces.formats.one_run import TURNS, Turn
from tests.traces.formats.test_other_agents import calls, held_at

pytestmark = pytest.mark.figures_only


def results(out):
    held = out.messages.filter(role="tool").drop_nulls("entered_step")
    return held.select("from_step", "characters", "entered_step", "left_step").rows()


def response(turn, text=None):
    return {"functionResponse": {"id": turn.id, "response": {"output": text or turn.result}}}


def test_copilot_keeps_the_work_that_went_on_while_it_wrote_the_summary(read):
    done = copilot_event("session.compaction_complete", success=True, summaryContent="So far.")
    started = copilot_event("session.compaction_start")
    during, after = runs.copilot_turn(TURNS[2]), runs.copilot_turn(TURNS[3])
    out = read([*runs.copilot(TURNS[:2]), started, *during, done, *after])
    assert (held_at(out, 3), held_at(out, 4)) == ([1, 2], [3])


def test_opencode_2_keeps_only_the_start_of_a_long_result(read):
    turns = [Turn(1, "read", {"path": "a"}, "a" * 9000), *TURNS[1:4]]
    (export,) = runs.opencode_2(turns)
    compaction = {"type": "compaction", "status": "completed", "summary": "So far."}
    export["messages"].insert(4, compaction | {"metadata": {"keepID": "ses_main-1"}})
    assert results(read([export])) == [
        (1, 9000, 2, 4),
        (2, len(TURNS[1].result), 3, None),
        (1, 1250, 4, None),
        (3, len(TURNS[2].result), 4, None),
    ]


def test_qwen_keeps_a_result_as_its_tools_and_knows_the_call_for_an_automatic_summary(read):
    kept = [
        {"role": "user", "parts": [{"text": "So far."}]},
        {"role": "user", "parts": [response(TURNS[1])]},
    ]
    then = [
        runs.qwen_log(Turn(7, None), prompt_id="main########0"),
        qwen_record(
            "system", subtype="chat_compression", systemPayload={"compressedHistory": kept}
        ),
        runs.qwen_log(TURNS[2]),
        *runs.qwen_turn(TURNS[2]),
    ]
    out = read(runs.qwen(TURNS[:2], then))
    assert calls(out)[2] == ("side call for a summary 3", 7000)
    assert (held_at(out, 4), out.messages.filter(part="summaries").height) == ([2], 1)


@pytest.mark.parametrize("removes_first", [True, False])
def test_gemini_cli_keeps_the_results_that_it_writes_again_after_a_summary(read, removes_first):
    lines = one_run.gemini_cli()
    copies = [
        {"id": "s", "type": "user", "content": "<state_snapshot>So far.</state_snapshot>"},
        {"id": "c2", "type": "user", "content": [response(TURNS[1])]},
        {"id": "c3", "type": "user", "content": [response(TURNS[2], "Cut.")]},
    ]
    removal = {"$patch": {"removeIds": ["u", "m1", "r1", "m2", "r2", "m3", "r3"]}}
    change = [removal, *copies] if removes_first else [*copies, removal]
    out = read([*lines[:14], *change, *lines[14:]])
    assert results(out)[:3] == [
        (1, len(TURNS[0].result), 2, 4),
        (2, len(TURNS[1].result), 3, None),
        (3, len("Cut."), 4, None),
    ]
