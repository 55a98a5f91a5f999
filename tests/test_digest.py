"""`--notify`, received on loopback."""

import logging
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.views.digest.wording import inert
from tests.builders import HOSTILE, looping, record, shell, simple, step, worked
from tests.stages.deep import support as deep
from tests.support import ROOT, Output, cli, write_jsonl

PINGS = ["<!channel> <@U1> @everyone", "_a_ ~b~ #general :boom: &lt;", "/kick evil.example/x"]


@pytest.fixture
def run_on(traces, tmp_path):
    def run(records, *options):
        write_jsonl(traces / "a.jsonl", records)
        return cli("run", "-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars", *options)

    return run


def test_it_tells_the_spend_its_change_new_trouble_advice_and_a_link(run_on, chat):
    def priced(name):
        return record(step("done", (10**7, 0)), id=name)

    stuck = worked(*[shell("cat notes", "same " * 5000)] * 8, "done", id="second")
    run_on([priced("a")], "--notify", chat.url)
    run_on([priced("a"), priced("b"), looping("first")], "--notify", chat.url)
    link = "https://reports.example/a_b"
    run_on([looping("first"), stuck], "--notify", chat.url, "--report-url", link)
    first, second, third = (message.splitlines() for message in chat.messages)
    assert first[1:3] == ["Spend: $1.50 in 1 session.", "No new trouble."]
    assert first[-1].startswith("Report: file://")
    assert second[1] == "Spend: ≥ $3.00 in 3 sessions, against $1.50 in the last run."
    assert second[2].startswith("New trouble in 1 session: first (")
    assert third[2].startswith("New trouble in 1 session: second (")
    assert third[3].startswith("Top advice: ")
    assert third[-1] == f"Report: {link}"


def test_a_rolling_window_is_set_against_the_one_before_it(run_on, chat):
    def aged(days):
        start = datetime.now(UTC) - timedelta(days)
        return record(step("done", (10**7, 0)), id=f"{days}", timestamp_start=start.isoformat())

    run_on(map(aged, (1, 2, 3, 8, 9, 20)), "--since", "7d", "--notify", chat.url)
    spend = chat.messages[0].splitlines()[1]
    assert spend == "Spend: $4.50 in 3 sessions, up $1.50 (50%) on the 7 days before."


def test_trace_text_can_neither_ping_nor_mark_up(run_on, chat):
    key = "sk-ant-api03-" + "a1B2" * 20
    run_on([looping(name) for name in (*PINGS[:2], key)], "--notify", chat.url)
    *lines, _ = chat.messages[0].splitlines()
    assert "everyone" in lines[2]
    assert key[:20] not in lines[2]
    for text in (*lines, *map(inert, [*HOSTILE, *PINGS])):
        assert not re.search(r"[@<>#&*~`|\[\]\\\n\x1b\u202e]|://|\b_|_\b|:\w|\.(com|ex)|^/", text)


def test_the_address_may_come_from_the_environment(chat, traces, tmp_path, monkeypatch):
    write_jsonl(traces / "a.jsonl", [simple()])
    monkeypatch.setenv("CTXROT_NOTIFY", f"{chat.url} {chat.url}")
    for notify, sent in ((None, 2), ((), 2), (chat.url, 3)):
        run_pipeline(traces, tmp_path / "out", tokenizer="chars", notify=notify)
        assert len(chat.messages) == sent
    cli("replay", "-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars")
    assert len(chat.messages) == 3


def test_a_failed_delivery_is_reported_without_its_address(run_on, chat, caplog):
    caplog.set_level(logging.DEBUG)
    chat.status = 500
    result = run_on([simple()], "--quiet", "--notify", f"no://{chat.token}", "--notify", chat.url)
    assert result.exit_code == 0
    assert "not delivered: address 1 is no URL that Apprise knows" in result.stderr
    assert "not delivered: address 2 refused it" in result.stderr
    assert chat.token not in result.output + caplog.text


def test_a_failed_gate_and_a_failed_run_are_told(run_on, chat):
    assert run_on([simple()], "--notify", chat.url, "--fail-if", "sessions>0").exit_code == 1
    assert run_on([], "--notify", chat.url).exit_code == 2
    assert "Gate failed. sessions" in chat.messages[0]
    assert chat.messages[1].startswith("The run failed. No session could be read")


def test_the_github_workflow_runs_its_gate_and_writes_a_job_summary(bucket, chat, tmp_path):
    (job,) = yaml.safe_load((ROOT / "flows" / "github-actions.yml").read_text())["jobs"].values()
    steps = {each.get("name"): each for each in job["steps"]}
    bucket.put("traces/b.jsonl", [{**looping("stuck"), "timestamp_start": "2200-01-01T00:00:00Z"}])
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BUCKET": bucket.url,
        "CTXROT_NOTIFY": chat.url,
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    report = steps["Report"]["run"].strip() + " --tokenizer chars"
    names = ("Job summary", "Set this run aside", "Bring back the last run")
    summary, aside, back = (steps[name]["run"] for name in names)
    scripts = (report, summary, aside, "rm -r ctxrot-report", back, report)
    statuses = [
        subprocess.run(["bash", "-ec", each], env=env, cwd=tmp_path).returncode for each in scripts
    ]
    assert statuses == [1, 0, 0, 0, 0, 1]
    assert "Gate failed" in (tmp_path / "summary.md").read_text()
    assert Output(tmp_path / "ctxrot-report").html.encode() == bucket.get("report/report.html")
    assert "New trouble in 1 session" in chat.messages[0]
    assert "No new trouble" in chat.messages[1]


def test_it_gives_a_models_verdict_but_none_of_its_words(run_on, chat, tmp_path):
    deep.save_diagnosis(tmp_path / "out")
    run_on([deep.looping()], "--notify", chat.url)
    (message,) = chat.messages
    assert "A model read 1 session: 1 severe. It found 1 episode." in message.splitlines()
    assert "again and again" not in message
