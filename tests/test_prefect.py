"""The flow, against a real Prefect server on loopback."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest

from ctxrot_pipeline.config import Limits
from tests.builders import record, step
from tests.support import (
    ROOT,
    SAMPLES,
    Output,
    assert_same_tables,
    cli_process,
    free_port,
    run_fleet,
    write_jsonl,
)

PREFECT = [sys.executable, "-m", "prefect"]
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.3)
    raise TimeoutError


def ask(env, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        env["PREFECT_API_URL"] + path, data, {"Content-Type": "application/json"}
    )
    with LOOPBACK.open(request, timeout=30) as response:
        return json.load(response)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("prefect"), free_port()
    env = {
        **os.environ,
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
    }
    command = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    with (home / "log").open("w") as log:
        process = psutil.Popen(command, env=env, stdout=log, stderr=log)
    try:
        wait_for(lambda: ask(env, "/health"))
        yield env
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def test_the_flow_gives_the_same_tables_with_a_task_per_stage_and_batch(server, traces, tmp_path):
    (traces / "samples").symlink_to(SAMPLES)
    output = "x" * (Limits().batch_bytes // 4)
    bulky = (record(step("a", (1, 1), ("cat", {}, output)), id=str(n)) for n in range(5))
    write_jsonl(traces / "bulky.jsonl", bulky)
    options = ["-i", "traces", "-o", "flow", "--tokenizer", "chars"]
    result = cli_process("run", "--prefect", *options, env=server, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert_same_tables(Output(tmp_path / "flow"), run_fleet(traces, tmp_path / "local"))

    def completed_tasks():
        runs = ask(server, "/task_runs/filter", {})
        names = {run["name"] for run in runs if run["state_type"] == "COMPLETED"}
        return "publish" in names and names

    stages = {"discover", "tokenizer", "reconcile", "summarise", "report", "publish"}
    assert wait_for(completed_tasks) >= {*stages, "read-batch-1", "read-batch-2"}


def test_nothing_readable_is_one_sentence_under_prefect_too(server, traces, tmp_path):
    (traces / "notes.txt").write_text("hello")
    options = ["-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars"]
    result = cli_process("run", "--prefect", *options, env=server)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_a_server_that_does_not_answer_is_one_sentence(tmp_path):
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api", "PREFECT_HOME": str(tmp_path)}
    result = cli_process("run", "--prefect", "-i", SAMPLES, "-o", tmp_path / "out", env=env)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: The Prefect server")


def test_without_a_server_a_temporary_one_runs_the_flow(tmp_path):
    options = ["-i", SAMPLES, "-o", tmp_path / "out", "--since", "2020-01-01"]
    result = cli_process("run", "--prefect", *options, env={"PREFECT_HOME": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.parametrize(
    "setting",
    [
        {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "0"},
        {"PREFECT_SERVER_EPHEMERAL_ENABLED": "false"},
    ],
)
def test_a_temporary_server_that_cannot_start_is_one_sentence(setting, tmp_path):
    env = {"PREFECT_HOME": str(tmp_path), **setting}
    result = cli_process("run", "--prefect", "-i", SAMPLES, "-o", tmp_path / "out", env=env)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Prefect has no server")


def test_the_deployment_is_run_by_a_process_worker(server, tmp_path):
    env = {**server, "CTXROT_INPUT": str(SAMPLES), "CTXROT_OUTPUT": str(tmp_path / "out")}
    for arguments in (
        ["work-pool", "create", "ctxrot", "--type", "process"],
        ["deploy", "--prefect-file", str(ROOT / "flows" / "prefect.yaml"), "--name", "nightly"],
        ["deployment", "run", "ctxrot-fleet-report/nightly"],
        ["worker", "start", "--pool", "ctxrot", "--run-once"],
    ):
        subprocess.run([*PREFECT, *arguments], env=env, cwd=tmp_path, check=True, timeout=240)
    assert Output(tmp_path / "out").totals["sessions"] > 50
