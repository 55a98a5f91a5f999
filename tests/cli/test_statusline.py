"""The status line, and the warnings that `tail` shares with it."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.loading import load
from ctxrot_pipeline.runtime.executors import LocalExecutor
from ctxrot_pipeline.stages.analyse.running.transcript import running_session
from ctxrot_pipeline.views.status import NO_STATUS
from ctxrot_pipeline.views.terminal.following import Follower
from tests.builders import shell, worked
from tests.stages.analyse.test_trouble import PASTED, does, edits, says, turn
from tests.support import cli, write_jsonl
from tests.traces.formats.test_claude_code import boundary, reply, said
from tests.traces.formats.test_claude_code_today import delegating, totals

pytestmark = pytest.mark.figures_only


@pytest.fixture
def status(traces):
    def of(lines, **sent):
        path = write_jsonl(traces / "s1.jsonl", lines)
        return cli("statusline", stdin=json.dumps({"transcript_path": str(path), **sent})).stdout

    return of


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()


def refuted(times):
    lines = turn(PASTED.format(1), edits(), says("Fixed."))
    for number in range(times):
        lines += turn(f"Still broken.\n{PASTED.format(number)}", edits(), says("Fixed."))
    return lines


def failing(times, command="make"):
    return [does("Bash", "no rule", True, command=command) for _ in range(times)]


def test_a_calm_session_has_its_context_turns_cost_and_cache_and_no_warning(status):
    moment = ago(1)
    lines = [
        said("Go."),
        reply("m1", context=10_000),
        reply("m2", context=20_000, timestamp=moment),
    ]
    expiry = (datetime.fromisoformat(moment) + timedelta(minutes=5)).astimezone()
    assert status(lines, context_window={"context_window_size": 200_000}) == (
        f"20k context, ~14 turns left · $0.0153 · cache until {expiry:%H:%M}\n"
    )
    assert status(lines).startswith("20k context · $")


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (refuted(3), "3 corrections on one point: start afresh"),
        (refuted(1), None),
        ([*refuted(3), *turn("Add a gauge.", edits()), *turn("Now commit it.", edits())], None),
        (turn("Build.", *failing(3)), "a loop, with the same result from Bash 3 times"),
        (turn("Build.", *failing(2)), None),
        (turn("Build.", *failing(3), edits()), None),
        ([*turn("Build.", *failing(3)), said("Stop.")], None),
        (turn("Wait.", *(does("Bash", "", command="sleep 30") for _ in range(4))), None),
        ([said("Go."), reply("m", context=190_000)], None),
        ([said("Go."), reply("m", context=590_000)], "the next call costs $5.90"),
        (
            [said("Go."), reply("m", context=590_000, timestamp=ago(-60))],
            "after a pause costs $",
        ),
    ],
)
def test_it_warns_only_while_there_is_something_to_do(lines, warning, status):
    line = status(lines)
    assert (warning in line) if warning else ("context" in line and "⚠" not in line)


@pytest.mark.parametrize("has_totals", [False, True])
def test_its_figures_are_those_of_the_report(has_totals, traces, run):
    parent, inner = delegating()
    parent += [boundary(tokens=31_000)]
    parent += [totals(parent[0], opus=(7, 193_000, 830))] if has_totals else []
    parent += [said("More."), *(reply(f"n{n}", context=9000 + 700 * n) for n in range(5))]
    parent[-1]["message"]["usage"] |= {
        "cache_creation_input_tokens": 500,
        "cache_creation": {"ephemeral_1h_input_tokens": 500},
        "server_tool_use": {"web_search_requests": 2},
    }
    transcript = write_jsonl(traces / "s1.jsonl", parent)
    (folder := traces / "s1" / "subagents").mkdir(parents=True)
    write_jsonl(folder / "agent-a1.jsonl", inner)
    session = run().session
    # The second time, the rates and the sub-agent's calls are remembered.
    for _ in range(2):
        running = running_session(transcript, RunConfig(), None)
        assert running.cost_usd == pytest.approx(session["cost_usd"])
        assert running.state.context_tokens == session["last_context_tokens"]
        assert running.state.turns_remaining == session["turns_remaining"] > 0


@pytest.mark.parametrize(
    "sent", ["", "[", "[]", "{}", '{"transcript_path": 3}', '{"transcript_path": "/no/such"}']
)
def test_any_failure_prints_something_harmless(sent):
    result = cli("statusline", stdin=sent)
    assert (result.exit_code, result.stdout, result.stderr) == (0, f"{NO_STATUS}\n", "")


def test_a_tools_name_can_neither_drive_the_terminal_nor_leak(status):
    name = "\x1b[2J\nghp_" + "Zq3" * 12
    line = status(turn("Go.", *(does(name, "no", True, a=1) for _ in range(3))))
    assert ("loop" in line, "\x1b" in line, "Zq3" in line, line.count("\n")) == (
        True,
        False,
        False,
        1,
    )


def test_it_loads_no_heavy_library_starts_no_process_and_opens_no_socket(traces):
    path = write_jsonl(traces / "s1.jsonl", refuted(3))
    program = """
import atexit, runpy, sys
events = set()
sys.addaudithook(lambda event, arguments: events.add(event))
def report():
    heavy = {"polars", "genai_prices", "typer"} & set(sys.modules)
    print(sorted(heavy | events & {"subprocess.Popen", "os.fork", "socket.connect"}))
atexit.register(report)
runpy.run_module("ctxrot_pipeline", run_name="__main__")
"""
    command = [sys.executable, "-c", program, "statusline"]
    sent = json.dumps({"transcript_path": str(path)}).encode()
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    outputs = [subprocess.check_output(command, input=sent, env=env).decode() for _ in range(2)]
    assert [each.splitlines()[1] for each in outputs] == ["['genai_prices']", "[]"]
    assert "⚠ 3 corrections" in outputs[1]


def test_the_setting_is_printed_to_paste():
    setting = json.loads(cli("statusline", "--setup").stdout)["statusLine"]
    assert (setting["type"], setting["command"].endswith(" statusline")) == ("command", True)


def test_tail_warns_once_of_any_agents_loop(traces):
    follower, given = Follower(None, None), []
    for times in (2, 3, 4):
        session = worked(*[shell("make", "no rule")] * times, terminal_state=None)
        write_jsonl(traces / "a.jsonl", [session])
        with load(RunConfig((traces,), tokenizer="chars"), LocalExecutor(workers=1)) as fleet:
            given += [update.warnings for update in follower.updates(fleet)]
    assert given == [[], ["a loop, with the same result from Bash 3 times: interrupt it"], []]


def test_a_placeholder_for_the_output_makes_the_cost_a_floor_as_in_the_report(status, run):
    assert " ≥ $" in status([said("Go."), reply("m1", "word " * 400, output=2)])
    assert run().session["floor_calls"] == 1
    assert "≥" not in status([said("Go."), reply("m1", "word " * 400, output=500)])
    assert run().session["floor_calls"] == 0


def test_a_broken_config_file_is_named_in_the_line(tmp_path):
    (config := tmp_path / "own.toml").write_text("context_window = [")
    command = [sys.executable, "-m", "ctxrot_pipeline", "statusline", "--config", config]
    done = subprocess.run(command, input="{}", capture_output=True, text=True, check=True)
    (line,) = done.stdout.splitlines()
    assert line.startswith("ctxrot: ")
    assert "own.toml" in line
