"""The parts of benchmarks/reruns that need no CLI."""

import msgspec
import pytest

from benchmarks.reruns import readers, tasks, versions
from benchmarks.reruns.clis import CLIS
from benchmarks.reruns.server import Call, Model
from benchmarks.reruns.session import Recording
from benchmarks.reruns.tasks import Action
from benchmarks.reruns.wires import Counts
from ctxrot_pipeline.policies.levers import agents, versions_that_worked, what_if
from ctxrot_pipeline.traces.agents import AGENTS
from tests.support import write_jsonl
from tests.traces.formats import agent_runs
from tests.traces.formats.one_run import Turn


@pytest.mark.parametrize("agent", AGENTS)
def test_the_docs_name_the_version_that_doctor_does(agent):
    page, tried = versions.FORMATS_PAGE.read_text(), AGENTS[agent].newest_tried
    assert versions.with_version(page, agent, tried) == page
    assert versions.with_version(page, agent, "99.1.2").replace("99.1.2", tried) == page
    assert agent in CLIS


def test_only_a_setting_that_is_rerun_is_known_to_work():
    for agent, worked in versions_that_worked().items():
        rerun = {what_if(each, agents()[agent]).lever.setting for each in CLIS[agent].settings}
        assert worked.keys() <= rerun


def test_the_model_plays_each_threads_own_actions():
    model = Model(CLIS["qwen-code"], {"WORK": "/work"})
    model.plan("main", [Action("wait"), Action("shell", {"COMMAND": "ls"})])
    model.plan("sub-agent", [Action("read", {"PATH": "a"})])
    for text in (tasks.SUB_AGENT_MARK, "component that summarizes", tasks.MAIN_MARK, "A title?"):
        model.answer({"tools": ["any"], "messages": [{"content": text}]})
    assert [(call.kind, call.action and call.action.tool) for call in model.calls] == [
        ("sub-agent", "read"),
        ("summary", None),
        ("main", "shell"),
        ("side", None),
    ]


@pytest.mark.whole_run
def test_a_trace_that_hides_its_failures_and_a_compaction_fails_those_checks(tmp_path):
    looping = Action("shell", {"COMMAND": tasks.FAILING_COMMAND}, fails=True)
    turns = [Turn(n, "bash", {"command": tasks.FAILING_COMMAND}, "Too few.") for n in range(1, 5)]
    (tmp_path / "trace").mkdir()
    write_jsonl(tmp_path / "trace" / "a.jsonl", agent_runs.pi(turns))
    calls = [
        Call("main", Counts(t.context, t.output, t.cached, 0, False), looping, t.number // 4)
        for t in turns
    ]
    (tmp_path / "calls.json").write_bytes(msgspec.json.encode(Recording("1", 1, calls)))
    failed = [c.subject for c in readers.checks("pi", tmp_path) if c.expected != c.found]
    assert failed == [
        "Failed tool calls",
        "Compactions",
        "Contexts that their messages don't add up to",
    ]
