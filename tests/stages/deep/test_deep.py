"""`run --deep` and `deep-analyze`: the real RLM and sandbox, against a scripted server's log."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import pairwise

import psutil
import pytest

from ctxrot_pipeline.config import DeepSettings, RunConfig
from ctxrot_pipeline.stages.deep import throttle as throttle
from ctxrot_pipeline.stages.deep.access import endpoints
from ctxrot_pipeline.stages.deep.errors import AnalysisError
from examples.scripted_model import Reply, serve
from tests.stages.deep.support import EPISODE, KEY, SECRET, Analyst, code, looping
from tests.support import cli, write_jsonl

# A shell starts background jobs, such as a CI run, with SIGINT ignored.
WITH_CTRL_C = """
import signal
from ctxrot_pipeline.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def billed(server):
    prices = {"gpt-5.4": (2.5, 0.25, 15), "gpt-5.4-mini": (0.75, 0.075, 4.5)}
    total = 0
    for request, response in server.log:
        usage, (fresh, read, output) = response["usage"], prices[request["model"]]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        total += (
            (usage["prompt_tokens"] - cached) * fresh
            + cached * read
            + usage["completion_tokens"] * output
        )
    return total / 1e6


def sandboxes_of(process):
    return [each for each in process.children(recursive=True) if each.name().startswith("deno")]


def test_four_workers_keep_the_rate_under_429s_send_no_secret_and_a_rerun_sends_nothing(
    deep, tmp_path
):
    (config := tmp_path / "c.toml").write_text("[redaction]\npatterns = ['CASE-\\d+']")
    analyst = Analyst(lambda number, _: number % 3 == 0 and Reply("Busy.", status=429))
    options = (
        "--rpm",
        120,
        "--deep-concurrency",
        4,
        "--budget-usd",
        9,
        "--max-sessions",
        4,
        "--config",
        config,
    )
    out = deep(analyst, *options, sessions=5)
    assert out.statuses == ["done"] * 4 + ["skipped"]
    assert len(analyst.times) == out.summary["deep"]["requests"] == 19
    # Two a second. One request may arrive late, but no stretch of them can arrive early.
    assert all(analyst.times[n + 6] - analyst.times[n] > 2 for n in range(11))
    assert out.summary["deep"]["spent_usd"] == pytest.approx(billed(out.server))
    sent = "".join(analyst.texts)
    assert "nothing new under [REDACTED]" in sent
    assert [
        s for s in (SECRET, "hunter2", "ann@example.org", "CASE-4711", "id healthy") if s in sent
    ] == []
    assert out.server.keys == {f"Bearer {KEY}"}
    assert not any(
        KEY.encode() in path.read_bytes() for path in out.folder.rglob("*") if path.is_file()
    )
    assert "| <code>loop</code> | 4 |" in out.markdown.replace("`loop`", "<code>loop</code>")
    assert "not among the first 4" in out.html
    # None of them ran out of rounds, so more would add nothing.
    rerun = deep(analyst, *options, "--max-iters", 20, sessions=5)
    assert rerun.statuses == ["saved"] * 4 + ["skipped"]
    assert len(analyst.times) == 19


def test_the_budget_holds_against_a_model_that_writes_all_it_may(deep):
    def verbose(number, text):
        return code("print(1)  # " + "word " * (json.loads(text)["max_completion_tokens"] * 3 // 4))

    out = deep(Analyst(verbose), "--budget-usd", 0.18, "--deep-concurrency", 4, sessions=3)
    assert 0.1 < billed(out.server) <= 0.18
    assert out.statuses == ["failed", "skipped", "skipped"]
    assert "What is left of the budget" in out.printed


def test_one_failure_leaves_the_others_and_a_wrong_answer_is_marked(deep):
    hostile = "</pre><script>alert(1)</script> at step 70\n## Tool Impact\n"
    hostile += '"words that nobody in this run ever said"'
    analyst = Analyst(
        lambda _, text: "session_id s1" in text and Reply(f"Bad request with {KEY}.", status=400),
        summary=hostile,
        severity="none",
        episodes=[EPISODE | {"last_step": 99}, EPISODE | {"quote": "made up"}],
    )
    out = deep(analyst, "--budget-usd", 9)
    failed, done = out.diagnoses.to_dicts()
    assert (failed["status"], failed["reason"]) == (
        "failed",
        "A request to openai/gpt-5.4 failed: Bad request with [REDACTED].",
    )
    assert (done["report"].count("\n## "), done["unknown_steps"]) == (6, [70, 99])
    assert ([each["checked"] for each in done["episodes"]], done["causes"]) == ([False] * 2, [])
    assert "A model found" not in out.markdown
    assert done["unverified_quotes"] == ["made up", "words that nobody in this run ever said"]
    assert "It disagrees with the metrics" in out.html
    assert "<script>alert" not in out.html + out.markdown


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            Reply("Incorrect API key.", status=401),
            "key for openai/gpt-5.4 is missing or was refused",
        ),
        (Reply("You exceeded your current quota.", status=429), "quota or credit"),
        (Reply("You have reached your specified API usage limits.", status=400), "quota or credit"),
        (Reply("Your project has exceeded its spending cap.", status=429), "quota or credit"),
    ],
)
def test_a_bad_key_or_a_spent_quota_stops_at_once_and_the_report_is_written(
    deep, no_sandbox, reply, message
):
    analyst = Analyst(lambda *_: reply)
    out = deep(analyst, "--budget-usd", 9, "--deep-concurrency", 1)
    assert (len(analyst.texts), out.statuses) == (1, ["skipped", "skipped"])
    assert message in out.printed
    assert message in out.html


def concluding(usage=None, **fields):
    answer = {"summary": "It loops.", "severity": "mild", "episodes": "[]", "verdicts": "[]"}
    reply = Reply("pass", fields=answer | fields, usage=usage)
    return Analyst(lambda *_: reply)


@pytest.mark.parametrize(
    ("said", "severity"), [("**Severe** (a loop)", "severe"), ("not severe", "unclear")]
)
def test_a_report_outlasts_fields_that_are_loosely_filled(deep, no_sandbox, said, severity):
    loose = EPISODE | {"first_step": "step 4", "last_step": 3.0, "kind": "**Loop**"}
    analyst = concluding(severity=said, episodes=json.dumps(["none", loose]), verdicts="[7]")
    out = deep(analyst, "--budget-usd", 9, "--max-iters", 1, sessions=1)
    kept = out.diagnoses.select("severity", "onset", "cited_steps", "cause_kinds")
    assert kept.rows() == [(severity, 3, [3, 4], ["loop"])]
    assert ("It gave no severity" in out.html) == (severity == "unclear")
    assert "Its full reports are in report.html and tables/diagnoses.parquet" in out.markdown


def test_only_more_rounds_repeat_an_analysis_that_ran_out_of_them(deep, no_sandbox):
    analyst = concluding(usage={"prompt_tokens": 10})
    first, same, higher = (
        deep(analyst, "--budget-usd", 9, "--max-iters", rounds, sessions=1) for rounds in (1, 1, 2)
    )
    assert [out.statuses for out in (first, same, higher)] == [["done"], ["saved"], ["done"]]
    assert len(analyst.texts) == 2 + 3
    assert same.diagnoses["out_of_iterations"].to_list() == [True]
    assert "It ran out of rounds" in same.html
    assert "2 requests cost at most $0.24" in first.printed


def test_a_reply_that_cannot_be_parsed_has_a_plain_reason_and_its_cost(deep, no_sandbox):
    out = deep(Analyst(lambda *_: Reply("</code></oops>")), "--budget-usd", 9, sessions=1)
    (row,) = out.diagnoses.to_dicts()
    assert (row["status"], row["cost_is_bound"]) == ("failed", False)
    assert row["reason"].startswith("The model's reply was not in the form")
    assert 0 < row["cost_usd"] == pytest.approx(billed(out.server))
    assert "It cost $0." in out.printed


def test_without_deno_nothing_runs_and_the_message_says_what_to_install(deep, monkeypatch):
    monkeypatch.setitem(sys.modules, "deno", None)
    monkeypatch.setenv("PATH", "")
    analyst = Analyst()
    assert "Install the deep extra" in deep(analyst, "--budget-usd", 9).printed
    assert analyst.texts == []


def test_a_dry_run_lists_and_prices_but_sends_nothing(deep):
    analyst = Analyst()
    out = deep(analyst, "--dry-run")
    assert (analyst.texts, out.statuses) == ([], ["planned", "planned"])
    assert "s1: 5 steps and" in out.printed
    assert "That would cost roughly $0." in out.printed
    assert f"gpt-5.4 at {out.server.api_base}" in out.printed
    limited = deep(analyst, "--dry-run", "--max-sessions", 1, "--quiet").printed
    assert [name in limited for name in ("s0", "s1", "healthy")] == [False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--api-key", "k", "--yes"), "Unattended, a deep analysis needs --budget-usd"),
        (("--budget-usd", 1), "There is no API key"),
        (("--api-key", "k", "--budget-usd", 1, "--deep-model", "in-house/x"), "--budget-tokens"),
        (("--api-key", "k", "--budget-usd", 1, "--rpm", 0), "rpm must be a number above 0"),
        (("--api-key", "k", "--budget-usd", 1, "--prefect"), "put the key in the environment"),
    ],
)
def test_what_is_missing_is_said_before_anything_is_read(
    traces, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    done = cli("run", "-i", traces, "--deep", *options)
    assert (done.exit_code, message in done.stderr) == (2, True)


def test_on_a_terminal_it_shows_the_estimate_and_asks(traces, tmp_path, monkeypatch):
    monkeypatch.setattr("ctxrot_pipeline.cli.spending.is_attended", lambda: True)
    write_jsonl(traces / "a.jsonl", [looping()])
    with serve(analyst := Analyst()) as server:
        done = cli(
            "deep-analyze",
            "-i",
            traces,
            "-o",
            tmp_path / "o",
            "--api-base",
            server.api_base,
            stdin="n\n",
        )
    assert "and at most $5.00" in done.stderr
    assert (done.exit_code, analyst.texts) == (1, [])


def test_tokens_a_minute_and_a_token_budget(monkeypatch):
    monkeypatch.setattr(throttle, "_MINUTE", 0.3)
    settings = DeepSettings(
        rpm=10**6, tpm=5000, max_output_tokens=1000, budget_tokens=15_000, env_file=None
    )
    limits, (model, _) = throttle.Throttle(settings), endpoints(RunConfig((), deep=settings), None)
    times = []
    for _ in range(6):
        ticket = limits.admit(model, 2900, lambda: None)
        limits.settle(ticket, 1000, 1000, 0)
        times.append(ticket.sent_at)
    assert all(later - earlier >= 0.3 for earlier, later in pairwise(times[::2]))
    with pytest.raises(AnalysisError, match="larger than --tpm"):
        limits.admit(model, 20_000, lambda: None)
    with pytest.raises(AnalysisError, match="budget"):
        limits.admit(model, 2900, lambda: None)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_the_sandbox_is_shut_in_and_ctrl_c_leaves_no_process_and_keeps_what_was_finished(
    traces, tmp_path
):
    (private := tmp_path / "private.txt").write_text("the host's file")
    probe = f"""
import js, os
read_file = lambda: js.Deno.readTextFileSync({str(private)!r})
for attempt in (read_file, lambda: js.Deno.env.get("OPENAI_API_KEY")):
    try: print(attempt())
    except Exception: print("DENIED" + "!")
"""
    spinning = threading.Event()

    def interfere(number, text):
        if "session_id s0" not in text:
            return None
        if "DENIED!" not in text:
            return code(probe)
        spinning.set()
        return code("while True: pass")

    write_jsonl(traces / "a.jsonl", [looping("s0", 4), looping("s1", 9)])
    with serve(analyst := Analyst(interfere)) as server:
        options = [
            "--deep",
            "--budget-usd",
            "9",
            "--rpm",
            "6000",
            "--deep-concurrency",
            "1",
            "--api-base",
            server.api_base,
        ]
        command = [
            sys.executable,
            "-c",
            WITH_CTRL_C,
            "run",
            "-i",
            traces,
            "-o",
            tmp_path / "out",
            *options,
        ]
        process = psutil.Popen(
            command, env={**os.environ, "OPENAI_API_KEY": KEY}, stderr=subprocess.PIPE
        )
        try:
            assert spinning.wait(120)
            time.sleep(0.5)
            (sandbox,) = sandboxes_of(process)
            process.send_signal(signal.SIGINT)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            if process.poll() is None:
                process.kill()
    assert not sandbox.is_running()
    assert analyst.texts[-1].count("DENIED!") == 2
    assert len(list((tmp_path / "out" / "diagnoses").iterdir())) == 1


def test_deep_analyze_prints_the_models_report_as_text(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [looping()])
    with serve(Analyst(summary="[red]\x1b[2J")) as server:
        options = ("-m", "local", "--sub-model", "local", "--budget-tokens", 10**6, "--rpm", 6000)
        command = (
            "deep-analyze",
            "-i",
            traces,
            "-o",
            tmp_path / "o",
            "--api-base",
            server.api_base,
            *options,
        )
        printed = cli(*command).stdout
        assert json.loads(cli(*command, "--json").stdout)["saved"]
    for part in (
        "Diagnosed by openai/local",
        "[red]\\x1b[2J",
        "severe, from step 2",
        "## Tool Impact\n- look: 6 calls",
        "The context went from 1,000 to",
    ):
        assert part in printed
    assert sandboxes_of(psutil.Process()) == []
