"""The example plug-ins, installed as a package and given as objects."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from itertools import takewhile

import polars as pl
import pytest

import ctxrot_pipeline
from ctxrot_pipeline import ContextManager, Found, Policy, RecordReader, UsageError, run_pipeline
from tests.builders import assistant, simple, tool_result, user
from tests.support import (
    EXAMPLE_PLUGIN,
    Output,
    cli_process,
    install_example_plugin,
    ticket_fleet,
    write_jsonl,
)

TICKETS = EXAMPLE_PLUGIN / "tickets.jsonl"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return install_example_plugin(tmp_path_factory.mktemp("site"))


@pytest.fixture
def site(built, tmp_path):
    return shutil.copytree(built, tmp_path / "site")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE_PLUGIN)
    from helpdesk_rot import finding, policy, reader

    return reader.HELPDESK, finding.EMPTY_SEARCH, policy.LatestResult


def run_with(site, *options):
    output = site.parent / "out"
    result = cli_process("run", *options, "-o", output, env={"PYTHONPATH": str(site)})
    assert result.returncode == 0, result.stderr
    return Output(output)


def test_installed_plugins_work_in_worker_processes(site, traces):
    out = run_with(site, *ticket_fleet(traces), "--workers", 2)
    assert out.summary["batches"]["read"] > 2
    assert out.totals["context_tokens"] == out.sessions.height * (400 + 412 + 491 + 511)
    assert out.findings["kind"].to_list() == ["empty_search"] * out.sessions.height
    assert (out.findings["wasted_tokens"] > 0).all()
    assert (out.replays.filter(policy="latest-result")["saved_tokens"] > 0).sum() == 450
    assert "Help searches that find nothing: search" in out.markdown


@pytest.mark.parametrize(
    ("module", "old", "new", "figure"),
    [
        ("reader", '"tokens_in"', '"tokens_out"', lambda out: out.totals["context_tokens"]),
        ("finding", "output_characters=0", "output_characters=1", lambda out: out.findings.height),
        ("policy", "keep: int = 1", "keep: int = 9", lambda out: out.replays["saved_tokens"].sum()),
    ],
)
def test_a_changed_plugin_is_not_answered_from_the_cache(module, old, new, figure, site):
    options = ["-i", TICKETS, "--tokenizer", "chars"]
    before = figure(run_with(site, *options))
    assert run_with(site, *options).summary["batches"]["read"] == 0
    source = site / "helpdesk_rot" / f"{module}.py"
    source.write_text(source.read_text().replace(old, new))
    shutil.rmtree(source.parent / "__pycache__", ignore_errors=True)
    assert figure(run_with(site, *options)) < before


def test_a_plugin_that_cannot_be_loaded_is_named(site):
    (site / "helpdesk_rot" / "finding.py").write_text("\nimport no_such_module\n")
    result = cli_process("run", "-i", TICKETS, "-o", site / "out", env={"PYTHONPATH": str(site)})
    assert result.returncode == 2
    said = " ".join(result.stderr.split())
    assert "plug-in empty_search" in said
    assert "ModuleNotFoundError at line 2 of finding.py" in said


def test_objects_from_a_script_reach_the_workers_and_the_cache(traces, tmp_path):
    config = ticket_fleet(traces)[3]
    sources = [
        (EXAMPLE_PLUGIN / "helpdesk_rot" / f"{n}.py") for n in ("reader", "finding", "policy")
    ]
    (script := tmp_path / "script.py").write_text(
        "".join(path.read_text() for path in sources)
        + f"""
from ctxrot_pipeline import run_pipeline
if __name__ == "__main__":
    for added in ([], [EMPTY_SEARCH, LatestResult()]):
        result = run_pipeline({str(traces)!r}, "out", tokenizer="chars", workers=2,
            config_file={str(config)!r}, plugins=[HELPDESK, *added])
        own = result.replays.filter(policy="LatestResult")
        print([result.sessions.height, result.findings.height, own.height])
"""
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert list(map(json.loads, done.stdout.splitlines())) == [[450, 0, 0], [450] * 3], done.stderr


def test_a_policy_object_is_replayed_with_its_own_settings(example, tmp_path):
    reader, _, latest = example

    def saved(keep):
        options = {"tokenizer": "chars", "plugins": [reader], "policies": latest(keep=keep)}
        replays = run_pipeline(TICKETS, tmp_path, **options).replays
        return replays.filter(policy="LatestResult")["saved_tokens"].item()

    assert saved(1) > saved(5) == 0


def test_a_policy_object_runs_live(example):
    messages = [user("Why?")]
    for name in "ab":
        messages += [assistant(call=(name, "search", {})), tool_result(name, name * 900)]
    sent = ContextManager(example[2]()).manage(messages)
    assert [len(each["content"]) == 900 for each in sent if each["role"] == "tool"] == [False, True]


@dataclass(frozen=True, kw_only=True)
class Clumsy(Policy):
    def before_call(self, context, memory):
        memory["never set"]


def test_a_failing_finding_or_policy_is_named_with_its_line(example, traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [simple()])
    kind = example[1]
    for plugin, words in [
        (replace(kind, find=lambda ledger: 1 / 0), "finding empty_search failed with ZeroDivision"),
        (replace(kind, find=lambda ledger: Found(pl.DataFrame({"a": [1]}))), "session_key"),
        (replace(kind, name="loop"), "Two findings are named loop"),
        (Clumsy(), r"policy Clumsy failed with KeyError at line \d+ of test_plugins.py"),
        (Clumsy, "is no instance of"),
    ]:
        with pytest.raises(UsageError, match=words):
            run_pipeline(traces, tmp_path / "out", tokenizer="chars", plugins=[plugin])
    with pytest.raises(UsageError, match="policy Clumsy failed"):
        ContextManager(Clumsy()).manage([user("Why?")])


def test_a_failing_reader_costs_only_its_record(run):
    reader = RecordReader("brittle", lambda value: "ticket" in value, lambda record: 1 / 0)
    out = run(simple(), {"ticket": 1}, plugins=(reader,))
    ((line, message),) = out.found("error", "line", "message")
    assert (out.sessions.height, line) == (1, 2)
    assert "the reader brittle failed with ZeroDivisionError at line" in message
    assert ": division by zero. Please tell" in message


def test_a_failure_keeps_its_whole_message_but_no_secret():
    class Wordy(Policy):
        def before_call(self, context, memory):
            raise ValueError(f"Refused.\n\nThe key was sk-proj-{'a1B2c3D4' * 6}")

    with pytest.raises(UsageError, match=r"Refused\. The key was") as caught:
        ContextManager(Wordy()).manage([user("Why?")])
    assert "a1B2c3D4" not in str(caught.value)


@pytest.fixture(scope="module")
def page():
    return (EXAMPLE_PLUGIN.parents[1] / "docs" / "plugins.md").read_text()


def test_the_pages_plugins_work_and_trouble_scores_and_flags(page, traces, tmp_path):
    known = {"__name__": __name__}
    for code in re.findall(r"```python\n((?:from|import) .*?)```", page, re.DOTALL):
        exec(code, known)

    def run_of(name, *results):
        calls = [
            {"model": "gpt-4o", "in": 1000 * n, "out": 9, "reply": f"Try {n}.", "tool": "refund"}
            | {"args": {"order": n}, "result": result + " and so on" * 400}
            for n, result in enumerate(results, start=1)
        ]
        return {"run": name, "task": "Refund my order.", "calls": calls}

    runs = run_of("a", "Done", "Done"), run_of("b", "Error: too late", "Done")
    write_jsonl(traces / "runs.jsonl", runs)

    def scores(*plugins):
        run_pipeline(traces, tmp_path / "out", tokenizer="chars", workers=1, plugins=plugins)
        out = Output(tmp_path / "out")
        return out, out.sessions.sort("session_id")["trouble_points", "flag_reasons", "flagged"]

    _, plain = scores(known["RUNS"])
    out, added = scores(known["RUNS"], known["REFUSED_REFUND"], known["ShortResults"]())
    assert plain.rows() == [(0, "", False), (0.9, "", False)]
    assert added.rows() == [(0, "", False), (14.6, "refused_refund", True)]
    assert "Refused refunds" in out.markdown.partition("## Where the money went")[0]
    assert (out.replays.filter(policy="ShortResults")["saved_tokens"] > 400).sum() == 2


def test_the_page_names_only_fields_that_exist(page):
    rows = re.findall(r"^\| (?:`(\w+)` )?\| (.*?) \|", page.partition("| Class |")[2], re.MULTILINE)
    rows = [*takewhile(lambda row: row[0] != "name", rows)]
    assert len(rows) > 10
    for name, listed in rows:
        if name:
            own = {each.name for each in fields(getattr(ctxrot_pipeline, name))}
        assert set(re.findall(r"`(\w+)`", listed)) <= own
