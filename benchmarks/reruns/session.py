"""Run one session of one CLI, where it can reach nothing but the scripted model."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.reruns import tasks
from benchmarks.reruns.clis import Cli, RerunError, filled, installed_version, merged
from benchmarks.reruns.server import Call, Model, serving
from benchmarks.reruns.tasks import Task
from benchmarks.reruns.wires import Json

_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Plan:
    cli: Cli
    installed_in: str
    task: Task
    setting: Json


@dataclass(frozen=True)
class Recording:
    """What the server saw. The CLI's own files lie beside it, in `trace/`."""

    version: str
    prompts: int
    calls: list[Call]


def record(plan: Plan, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # The server has to share the CLI's network, so this module starts again inside it. The
    # processes get a namespace too, so that none that the CLI leaves behind outlives the session.
    isolated = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    if os.geteuid():
        isolated.append("--map-root-user")
    log_path = folder / "log.txt"
    with log_path.open("w") as log:
        command = [*isolated, sys.executable, "-m", __name__, str(folder.resolve())]
        ended = subprocess.run(command, input=msgspec.json.encode(plan), stdout=log, stderr=log)
    if ended.returncode:
        last_line = log_path.read_text().strip().rpartition("\n")[2]
        raise RerunError(f"{last_line} See {log_path}.")


def recording_in(folder: Path) -> Recording:
    if not (path := folder / "calls.json").exists():
        raise RerunError(f"{folder} holds no finished session.")
    return msgspec.json.decode(path.read_bytes(), type=Recording)


def _record_inside(plan: Plan, folder: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    cli, installed_in = plan.cli, Path(plan.installed_in)
    node = Path(shutil.which("node") or sys.exit("node is not on the PATH."))
    with tempfile.TemporaryDirectory() as scratch:
        home, work = Path(scratch, "home"), Path(scratch, "work")
        work.mkdir()
        for name, text in plan.task.files.items():
            (work / name).write_text(text)
        places = {"WORK": str(work), "PYTHON": sys.executable, "HERE": str(Path(__file__).parent)}
        model = Model(cli, places)
        with serving(model) as address:
            places["SERVER"] = address
            _set_up(home, cli, plan.setting, places)
            environment = {
                "HOME": str(home),
                "TMPDIR": scratch,
                "PATH": f"{installed_in / 'node_modules/.bin'}:{node.parent}:{os.defpath}",
                "DO_NOT_TRACK": "1",
                **{key: filled(value, places) for key, value in cli.environment.items()},
            }
            try:
                _play(plan.task, cli, model, work, environment)
            finally:
                _keep_evidence(home, cli, model, folder)
    prompts = sum(not turn.compacts for turn in plan.task.turns)
    recording = Recording(installed_version(cli, installed_in), prompts, model.calls)
    (folder / "calls.json").write_bytes(msgspec.json.encode(recording))


def _set_up(home: Path, cli: Cli, setting: Json, places: dict[str, str]) -> None:
    for number, (name, content) in enumerate(cli.home.items()):
        config = merged(content, setting) if number == 0 else content
        text = _as_toml(config) if name.endswith(".toml") else json.dumps(config)
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(filled(text, places))


def _as_toml(table: Json, prefix: str = "") -> str:
    return "".join(
        _as_toml(value, f"{prefix}{key}.")
        if isinstance(value, dict)
        else f"{prefix}{key} = {json.dumps(value)}\n"
        for key, value in table.items()
    )


def _play(task: Task, cli: Cli, model: Model, work: Path, environment: dict[str, str]) -> None:
    model.plan("sub-agent", task.of_sub_agent)
    for number, turn in enumerate(task.turns):
        typed = cli.compact_command if turn.compacts else tasks.prompt(number)
        if typed is None:
            continue
        model.plan("main", turn.actions)
        subprocess.run(
            [*(cli.resume if number else cli.start), typed],
            cwd=work,
            env=environment,
            stdin=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
        if not model.has_finished("main"):
            sys.exit(f"The CLI stopped before the end of turn {number + 1}.")
    if "delegate" in cli.tools and not model.has_finished("sub-agent"):
        sys.exit("The sub-agent did not do its errand.")


def _keep_evidence(home: Path, cli: Cli, model: Model, folder: Path) -> None:
    (folder / "requests.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(model.requests))
    for pattern in cli.traces:
        for trace in home.glob(pattern):
            copy = folder / "trace" / trace.relative_to(home)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(trace, copy)


if __name__ == "__main__":
    _record_inside(msgspec.json.decode(sys.stdin.buffer.read(), type=Plan), Path(sys.argv[1]))
