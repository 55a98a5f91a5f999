"""A format that changes gives a warning, and new bookkeeping gives none."""

import pytest

from tests.support import measured, write_jsonl
from tests.traces.formats import agent_runs, one_run
from tests.traces.formats.one_run import Turn
from tests.traces.formats.test_claude_code import reply, said

AGENTS = {
    "claude-code": lambda: [said("Go."), reply("m1")],
    "codex": one_run.codex,
    "gemini-cli": one_run.gemini_cli,
    **{name: agent_runs.RECORDS[name] for name in ("copilot-cli", "pi", "qwen-code")},
}
HOLDING = {
    "usage": {"spent": {"inputTokens": 900}},
    "tool calls": {"step": {"name": "shell", "arguments": {"command": "ls"}}},
    "text for the model": {"note": {"role": "user", "content": "Mind the bees."}},
    None: {"theme": "dark", "limits": {"maxOutputTokens": 9}},
}


def warnings(path):
    return measured(path).problems.filter(severity="warning")["message"].to_list()


@pytest.mark.parametrize("agent", AGENTS)
def test_an_unknown_record_is_judged_by_what_it_holds(traces, agent):
    new = [
        {"type": f"new-{n}", "id": f"n{n}", "data": held} for n, held in enumerate(HOLDING.values())
    ]
    assert warnings(write_jsonl(traces / "a.jsonl", [*AGENTS[agent](), *new])) == [
        f'In {agent} traces: A record of the unknown type "new-{n}" holds {held}, '
        "which no figure includes."
        for n, held in enumerate(filter(None, HOLDING))
    ]


def test_an_unknown_field_or_block_of_a_reply_is_judged_too(traces):
    block = {"type": "script_use", "name": "run", "input": {"code": "1"}}
    lines = [
        said("Go."),
        reply("m1", advisor=HOLDING["usage"], mood=HOLDING[None]),
        reply("m2", block),
    ]
    field, part = warnings(write_jsonl(traces / "a.jsonl", lines))
    assert 'field "advisor" holds usage' in field
    assert '"script_use" holds tool calls' in part


def test_an_unknown_table_is_judged_by_its_columns_alone(traces):
    tables = {"session_v3": [{"session_id": "a", "data": "{}"}], "account": [{"access_token": "x"}]}
    (message,) = warnings(agent_runs.opencode_2_database(traces / "a.db", **tables))
    assert 'In opencode traces: The unknown table "session_v3"' in message


def test_a_run_warns_once_of_each_kind_and_does_not_call_it_healthy(run, traces):
    turns = [Turn(n, "run_code", {"code": f"step({n})"}, f"ok {n}") for n in (1, 2, 3)]
    for name in "ab":
        lines = one_run.codex(turns, id=name)
        new = one_run.codex_line(50, "side_usage", **HOLDING["usage"])
        write_jsonl(traces / f"{name}.jsonl", [*lines, new, new])
    out = run()
    assert sorted(out.found("warning")) == [("unknown_tools",), ("unknown_usage",)]
    assert ("Figures may be off" in out.markdown, "All is well" in out.html) == (True, False)


@pytest.mark.figures_only
@pytest.mark.parametrize("tool", ["mcp__shop__buy", "WebSearch", "update_plan"])
def test_a_session_that_only_uses_tools_of_other_kinds_is_no_drift(run, tool):
    lines = one_run.codex([Turn(n, tool, {"query": n}, "ok") for n in (1, 2, 3)])
    assert run(*lines).problems.is_empty()
