"""The flow, against a real Prefect server on loopback.

One file, so that parallel test processes start only one server.
"""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from contextlib import ExitStack
from datetime import UTC, datetime
from urllib.error import HTTPError

import pytest

from ctxrot_pipeline import UsageError
from ctxrot_pipeline.config import MEGABYTE, Limits, RunConfig
from tests.builders import looping, simple
from tests.flow.support import CTXROT, ask, running, runs_of
from tests.servers import KEY_ID, SECRET_KEY
from tests.support import (
    EXAMPLE_PLUGIN,
    ROOT,
    SAMPLES,
    Output,
    assert_same_tables,
    batched_fleet,
    cli,
    cli_process,
    free_port,
    run_fleet,
    wait_for,
    write_jsonl,
)

PREFECT = [sys.executable, "-m", "prefect"]
PATIENCE_SECONDS = 300


@pytest.fixture
def options(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [simple()])
    return ["-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars"]


@pytest.fixture(autouse=True)
def unchanged_process(monkeypatch):
    """Commands that run in this process set these."""
    for name in ("CTXROT_NOTIFY", "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **local) as cluster:
        yield cluster


def test_the_flow_gives_the_same_tables_with_a_task_per_stage_and_batch(server, traces, tmp_path):
    (traces / "samples").symlink_to(SAMPLES)
    (tmp_path / "c.toml").write_text("[limits]\nbatch_mb = 2")
    options = ["-i", "traces", "-o", "flow", "--tokenizer", "chars", "--config", "c.toml"]
    result = cli_process("run", "--prefect", *options, env=server, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    local = run_fleet(traces, tmp_path / "local", limits=Limits(batch_bytes=2 * MEGABYTE))
    assert_same_tables(Output(tmp_path / "flow"), local)

    stages = {"discover", "tokenizer", "assemble", "summarise", "report", "publish"}
    stages |= {"read-batch-1", "read-batch-2", "analyse-batch-1", "pages-batch-1"}
    (run,) = ask(server, "/flow_runs/filter", {"sort": "START_TIME_DESC", "limit": 1})

    def completed_tasks():
        runs = ask(server, "/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
        return {run["name"] for run in runs if run["state_type"] == "COMPLETED"}

    wait_for(lambda: completed_tasks() >= stages)


def test_nothing_readable_is_one_sentence_under_prefect_too(server, options, traces):
    (traces / "a.jsonl").write_text("hello")
    result = cli_process("run", "--prefect", *options, env=server)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_without_a_server_a_temporary_one_runs_the_flow(copied_home, options, tmp_path):
    result = cli_process("run", "--prefect", *options, "--since", "2020-01-01", env=copied_home())
    assert result.returncode == 0, result.stderr
    assert Output(tmp_path / "out").totals["sessions"] == 1


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("PREFECT_API_URL", "http://127.0.0.1:{port}/api", "The Prefect server"),
        ("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", 0, "Prefect has no server"),
        ("PREFECT_SERVER_EPHEMERAL_ENABLED", False, "Prefect has no server"),
    ],
)
def test_a_server_that_does_not_answer_or_start_is_one_sentence(name, value, words, options):
    from prefect import settings

    value = value and value.format(port=free_port())
    with settings.temporary_settings(
        {getattr(settings, name): value}, {}, {settings.PREFECT_API_URL}
    ):
        result = cli("run", "--prefect", *options)
    assert (result.exit_code, result.stderr.startswith(f"Error: {words}")) == (2, True)


def test_a_process_worker_runs_both_deployments_and_alerts_reach_a_webhook(
    server, chat, traces, tmp_path, monkeypatch
):
    write_jsonl(traces / "a.jsonl", [simple()])
    (tmp_path / "ctxrot.toml").write_text(
        'input = "traces"\noutput = "out"\ntokenizer = "chars"\n'
        "budget = {cost_alert = 1e-9, weekly = 1e-9}\ngate = {fail_if = 'sessions<2'}\n"
    )
    env = {
        **os.environ,
        **server,
        "CTXROT_INPUT": str(write_jsonl(tmp_path / "b.jsonl", [simple("a"), simple("b")])),
        "CTXROT_OUTPUT": str(tmp_path / "nightly"),
        "CTXROT_CONFIG": str(tmp_path / "ctxrot.toml"),
        "HF_HUB_OFFLINE": "1",
    }

    def prefect(*arguments):
        command = [*PREFECT, *arguments]
        subprocess.run(command, env=env, cwd=traces, check=True, timeout=PATIENCE_SECONDS)

    monkeypatch.setenv("CTXROT_WEBHOOK", f"http://127.0.0.1:{chat.server_port}")
    runpy.run_path(str(ROOT / "flows" / "webhook.py"))
    ask(server, "/work_pools/", {"name": "ctxrot", "type": "process"})
    prefect("deploy", "--prefect-file", ROOT / "flows" / "prefect.yaml", "--all")
    deployments = [
        ask(server, f"/deployments/name/ctxrot-fleet-report/{name}")["id"]
        for name in ("configured", "nightly")
    ]
    for each in deployments:
        # Or at six o'clock the schedule's own run would come between.
        ask(server, f"/deployments/{each}/pause_deployment", {})
        ask(server, f"/deployments/{each}/create_flow_run", {})
    prefect("worker", "start", "--pool", "ctxrot", "--run-once")
    wait_for(lambda: len(chat.messages) == 3, pause=0.05)
    for each in ask(server, "/automations/filter", {}):
        ask(server, f"/automations/{each['id']}", method="DELETE")
    assert Output(tmp_path / "nightly").totals["sessions"] == 2
    starts = ("Cost alert: 1", "Over budget", "sessions<2 holds")
    assert all(map(str.startswith, sorted(chat.messages), starts))


def test_a_scheduled_job_from_a_bucket_to_a_published_report_and_a_digest(
    server, copied_home, bucket, chat, tmp_path
):
    def left_running(where):
        state = {"type": "RUNNING", "name": "Running"}
        run = ask(where, f"/deployments/{deployment}/create_flow_run", {"state": state})
        return f"/flow_runs/{run['id']}"

    def between_runs(request):
        """A run waits for this answer, so the order is the same under any load."""
        if request == "GET traces/web/a.jsonl?":
            dead.append(left_running(own))
            bucket.put("traces/data/b.jsonl", [looping("stuck")])
        elif request == "GET traces/data/b.jsonl?":
            ask(own, f"/deployments/{deployment}/pause_deployment", {})

    def completed():
        runs = runs_of(own, deployment)
        assert "FAILED" not in [run["state_type"] for run in runs], log.read_text()
        return [run for run in runs if run["state_type"] == "COMPLETED"]

    # The database of a server that died in the middle of a run, which holds the one slot.
    flow = ask(server, "/flows/", {"name": "ctxrot-fleet-report"})["id"]
    made = ask(server, "/deployments/", {"name": "team", "flow_id": flow, "concurrency_limit": 1})
    deployment, slots = made["id"], made["global_concurrency_limit"]["id"]
    dead = [left_running(server)]
    ask(server, f"/v2/concurrency_limits/{slots}", {"active_slots": 1}, "PATCH")

    port, log = free_port(), tmp_path / "log"
    own = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    env = copied_home() | {
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
    }
    bucket.put("traces/web/a.jsonl", [simple()])
    bucket.on_request = between_runs
    options = ["-i", f"{bucket.url}/traces", "-o", tmp_path / "out", "--tokenizer", "chars"]
    options += ["--since", "5000w", "--keep", "90d", "--folder-tags", "team", "--port", port]
    options += ["--publish", f"{bucket.url}/report", "--notify", chat.url, "--name", "team"]
    with running(*CTXROT, "serve", "--interval", "10s", *options, env=env, log=log) as process:
        wait_for(lambda: len(chat.messages) == 2 or process.poll(), PATIENCE_SECONDS)
        _, second = wait_for(lambda: len(runs := completed()) == 2 and runs)
        artifacts = ask(own, "/artifacts/filter", {"flow_runs": {"id": {"any_": [second["id"]]}}})
        assert [ask(own, run)["state_type"] for run in dead] == ["CRASHED"] * 2
        assert ask(own, f"/deployments/{deployment}")["global_concurrency_limit"]["limit"] == 1
        children = process.children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_SECONDS) == 0
        wait_for(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
    assert f"Started a Prefect server at http://127.0.0.1:{port}" in log.read_text()
    assert second["auto_scheduled"]

    read = [key for key in bucket.downloads if key.startswith("traces/")]
    assert read == ["traces/web/a.jsonl", "traces/data/b.jsonl"]
    summary = json.loads(bucket.get("report/summary.json"))
    assert (summary["totals"]["sessions"], summary["totals"]["flagged"]) == (2, 1)
    assert b"1 of 2 sessions needs a look" in bucket.get("report/report.html")
    assert b"By team folder" in bucket.get("report/report.html")
    assert "No new trouble." in chat.messages[0]
    assert "New trouble in 1 session: stuck" in chat.messages[1]
    assert chat.messages[1].endswith(f"Report: {bucket.url}/report/report.html")
    shown = {each["key"]: each["data"] for each in artifacts}
    assert "1 of 2 sessions needs a look" in shown["ctxrot-report"]
    assert [row["session_id"] for row in json.loads(shown["ctxrot-flagged-sessions"])] == [
        "`stuck`"
    ]

    # The server's database is among these files, with the parameters, logs and events.
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert f'"{bucket.url}/traces"'.encode() in (tmp_path / "prefect/prefect.db").read_bytes()
    assert not [each for each in (chat.token, KEY_ID, SECRET_KEY) if each.encode() in written]


def test_serve_asks_for_a_run_at_once_only_without_a_report(
    server, options, traces, tmp_path, monkeypatch
):
    async def idle(runner):
        pass

    def asked_for():
        assert cli("serve", *options, "--cron", "0 6 29 2 *", "--name", "first").exit_code == 0
        deployment = ask(server, "/deployments/name/ctxrot-fleet-report/first")["id"]
        return [run for run in runs_of(server, deployment) if not run["auto_scheduled"]]

    monkeypatch.setattr("prefect.runner.Runner.start", idle)
    (run,) = asked_for()
    assert datetime.fromisoformat(run["expected_start_time"]) <= datetime.now(UTC)
    run_fleet(traces, tmp_path / "out")
    assert len(asked_for()) == 1


def test_thousands_of_inputs_fit_in_the_parameters(server, tmp_path):
    from ctxrot_pipeline.flow import fleet_report
    from ctxrot_pipeline.flow.parameters import stored_parameters

    folders = [tmp_path / f"{number:0200}" for number in range(2500)]
    for folder in folders:
        folder.mkdir()
    write_jsonl(folders[-1] / "a.jsonl", [simple()])
    flow = ask(server, "/flows/", {"name": "ctxrot-fleet-report"})["id"]

    def stored(parameters):
        return ask(server, "/flow_runs/", {"flow_id": flow, "parameters": parameters})["parameters"]

    with pytest.raises(HTTPError, match="422"):
        stored({"config": {"inputs": list(map(str, folders))}})
    config = RunConfig(tuple(folders), tmp_path / "out", tokenizer="chars")
    summary = fleet_report(**stored(stored_parameters(config))).summary
    assert (summary.inputs, summary.totals.sessions) == (list(map(str, folders)), 1)


def test_a_config_file_that_broke_overnight_is_told_in_the_chat(
    server, chat, tmp_path, monkeypatch
):
    from ctxrot_pipeline.flow import fleet_report

    (tmp_path / "c.toml").write_text("keep = ")
    monkeypatch.setenv("CTXROT_NOTIFY", chat.url)
    with pytest.raises(UsageError, match="is invalid"):
        fleet_report(config_file=tmp_path / "c.toml")
    assert chat.messages[0].startswith("The run failed, since its settings are wrong.")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ([], "either --cron or --interval"),
        (["--cron", "every day"], "--cron takes five fields"),
        (["--interval", "0"], "--interval takes"),
        (["--interval", "1h", "--deep"], "budget"),
        (["--interval", "1h", "--notify", "nowhere"], "no URL that Apprise knows"),
    ],
)
def test_serve_refuses_what_could_never_run(more, words, options, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    result = cli("serve", *options, *more)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_dask_without_workers_is_one_sentence(server, scheduler, options, monkeypatch):
    wait_for(lambda: not scheduler.scheduler.workers)
    monkeypatch.setattr("ctxrot_pipeline.flow.cluster._FIRST_WORKER_SECONDS", 0.1)
    result = cli("run", "--dask", scheduler.scheduler_address, *options)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert "has no workers" in result.stderr


def with_example_plugin(site):
    """As pip leaves it, without the time that building it takes."""
    project = tomllib.loads((EXAMPLE_PLUGIN / "pyproject.toml").read_text())["project"]
    (info := site / "helpdesk_rot-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: helpdesk-rot\nVersion: 1.0\n")
    (points := ConfigParser()).read_dict(project["entry-points"])
    with (info / "entry_points.txt").open("w") as file:
        points.write(file)
    shutil.copytree(EXAMPLE_PLUGIN / "helpdesk_rot", site / "helpdesk_rot")
    return {"PYTHONPATH": os.pathsep.join(map(str, (site, ROOT)))}


def test_dask_gives_the_local_tables_with_a_bucket_plugins_and_a_killed_worker(
    server, scheduler, bucket, traces, tmp_path
):
    env, address = server | with_example_plugin(tmp_path / "site"), scheduler.scheduler_address
    options = [*batched_fleet(traces, batches=2), "-i", bucket.url]
    bucket.put("tickets.jsonl", (EXAMPLE_PLUGIN / "tickets.jsonl").read_bytes())
    keyless = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    keyless |= {**env, "DEATH_MARK": str(tmp_path / "died")}
    worker = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--nthreads", 1]
    worker += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker += ["--local-directory", tmp_path, "--preload", "tests.flow.dying_worker"]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(running(*worker, env=keyless, log=tmp_path / f"{name}.log"))
            for name in "ab"
        ]
        # With a cache of its own, or it would leave the workers nothing to do.
        local = ("-o", tmp_path / "local", "--cache", tmp_path / "local-cache")
        assert cli_process("run", *options, *local, env=env).returncode == 0
        scheduler.wait_for_workers(2, PATIENCE_SECONDS)
        result = cli_process("run", *options, "-o", tmp_path / "out", "--dask", address, env=env)
        assert result.returncode == 0, result.stderr
        assert {each.poll() for each in workers} == {None, -signal.SIGKILL}
    out = Output(tmp_path / "out")
    assert_same_tables(out, Output(tmp_path / "local"))
    assert out.sessions.filter(source_file=f"{bucket.url}/tickets.jsonl").height == 1
    assert out.findings.filter(kind="empty_search").height == 1
    assert out.replays.filter(policy="latest-result").height == out.sessions.height


def test_a_dask_worker_objects_to_paths_that_it_lacks_and_to_other_code(tmp_path):
    from ctxrot_pipeline.flow.cluster import _code, _objection

    assert _objection([tmp_path], tmp_path, _code()) is None
    assert "can't see the input" in _objection([tmp_path / "gone"], tmp_path, _code())
    assert "can't write to" in _objection([tmp_path], tmp_path / "a" / "b" / "c", _code())
    assert "another version" in _objection([tmp_path], tmp_path, [0])
