"""Kills, Ctrl-C, a full disk and rivals, against real processes."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
import psutil
import pytest

from ctxrot_pipeline.config import ReportSettings
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.runtime.executors import LocalExecutor, expect, releasing, take_part
from ctxrot_pipeline.runtime.workers import Workers
from ctxrot_pipeline.runtime.workspace import open_workspace
from tests.builders import looping, simple
from tests.support import (
    FIXTURES,
    Output,
    assert_same_tables,
    batched_fleet,
    cache_beside,
    cli,
    finished_batches,
    run_fleet,
    wait_for,
    write_jsonl,
)

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals.")


def run_ids(folder):
    """Of the reports and the summary. It fails on a file that is not whole."""
    out = Output(folder)
    texts = [
        out.html,
        out.markdown,
        *(each.read_text() for each in folder.glob("charts/*") if each.exists()),
    ]
    return {
        out.summary["run_id"],
        *(re.search(r"\brun (\d{8}T[\w-]+)", text)[1] for text in texts),
    }


def ids_of_tables(folder):
    """A run that finds nothing new takes over the tables, with their id."""
    return {pl.read_parquet_metadata(path)["run_id"] for path in folder.glob("tables/*.parquet")}


def start(*options, **how):
    command = [sys.executable, "-m", "ctxrot_pipeline", "run", *map(str, options)]
    return psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **how
    )


def assert_all_end(processes):
    def is_over(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    wait_for(lambda: all(map(is_over, processes)), 30)


def has_come_to(sign, current, earlier_run):
    """Publishing moves the sign away, perhaps between two looks."""
    return sign.exists() or current.resolve() != earlier_run


def test_kills_at_seeded_moments_leave_a_whole_report_and_then_a_right_one(traces, tmp_path):
    output, dice = tmp_path / "out", random.Random(1)
    options = [*batched_fleet(traces, batches=3), "-o", output]
    assert start(*options).wait() == 0
    # A moment is a sign of progress and a delay, so that it falls mid-run on any machine.
    staged = output / ".ctxrot" / "scratch" / "staged"
    current = output / ".ctxrot" / "current"
    signs = ["", "", "tables/steps.parquet", "tables/diagnoses.parquet", "report.html"]
    for number, sign in enumerate(signs):
        write_jsonl(traces / f"new-{number}.jsonl", [looping(f"new-{number}")])
        before, tables_before = run_ids(output), ids_of_tables(output)
        process = start(*options, *["--fresh"] * (number == 0))
        wait_for(partial(has_come_to, staged / sign, current, current.resolve()), pause=0.001)
        time.sleep(dice.uniform(0, 0.8 if not sign else 0.02))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        (latest,) = run_ids(current)
        assert run_ids(output) <= {*before, latest}
        assert len(ids_of_tables(current)) == 1
        assert ids_of_tables(output) <= tables_before | ids_of_tables(current)
        assert {latest} == before or f"new-{number}" in Output(current).sessions["session_id"]
        assert cli("run", *options, "--workers", 1).exit_code == 0
        assert_same_tables(Output(output), run_fleet(traces, tmp_path / f"right-{number}"))
    assert not staged.parent.exists()


def test_a_crash_at_any_step_of_publishing_is_mended_by_the_next_run(run, monkeypatch):
    folder, replace = run(simple()).folder, Path.replace
    for crash_at in (1, 2, 3, 4):
        calls = iter(range(1, 10**6))

        def crashing(path, target, calls=calls, crash_at=crash_at):
            if "out-cache" not in Path(target).parts and next(calls) == crash_at:
                raise KeyboardInterrupt
            return replace(path, target)

        before = Output(folder).summary["run_id"]
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crashing)
            with pytest.raises(KeyboardInterrupt):
                run()
        assert Output(folder).summary["run_id"] == before
        assert len(run_ids(folder / ".ctxrot" / "current")) == 1
    assert len(run_ids(run().folder)) == 1


@posix_only
@pytest.mark.parametrize("stop", ["kill", "ctrl-c"])
def test_a_stopped_run_leaves_no_process_and_its_finished_batches_count(stop, traces, tmp_path):
    output = tmp_path / "out"
    options = [*batched_fleet(traces, batches=12), "-o", output]
    process = start(*options, "--workers", 2, start_new_session=True)
    wait_for(lambda: finished_batches(traces) >= 2, pause=0.01)
    children = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGINT) if stop == "ctrl-c" else process.kill()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (130, -signal.SIGKILL)
    assert len(children) >= 2
    assert_all_end(children)
    done = finished_batches(traces)
    assert cli("run", *options, "--workers", 1).exit_code == 0
    assert Output(output).summary["batches"]["read"] == 12 - done


@posix_only
def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal, sys\n"
        "if 'LokyProcess' in ' '.join(sys.orig_argv):\n"
        "    open(__file__ + '.interrupted', 'w').close()\n"
        "    signal.raise_signal(signal.SIGINT)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with closing(Workers(1)) as workers:
        assert workers.prepared(os.getpid)(os.getpid) != os.getpid()
    assert (tmp_path / "sitecustomize.py.interrupted").exists()
    assert capfd.readouterr().err == ""


def test_a_worker_that_dies_costs_only_a_retry(traces, tmp_path):
    output = tmp_path / "out"
    process = start(*batched_fleet(traces, batches=12), "-o", output, "--workers", 2)
    wait_for(lambda: finished_batches(traces), pause=0.01)
    next(each for each in process.children() if "LokyProcess" in " ".join(each.cmdline())).kill()
    assert process.communicate()[1] == ""
    assert process.returncode == 0
    assert_same_tables(Output(output), run_fleet(traces, tmp_path / "local"))


@posix_only
@pytest.mark.parametrize("largest_file", [3_000, 22_000, 50_000])
def test_a_write_that_fails_is_one_sentence_and_keeps_the_old_report(largest_file, run, traces):
    import resource

    out = run(looping("first"))
    cache = cache_beside(out.folder)
    write_jsonl(traces / "more.jsonl", [looping(f"s{n}") for n in range(3)])
    # To a program, this limit is a disk that fills up in mid-file.
    process = start(
        *("-i", traces, "-o", out.folder, "--tokenizer", "chars", "--cache", cache),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file,) * 2),
    )
    assert process.communicate()[1] in (
        f"Error: The output folder {out.folder} can't be written: File too large.\n",
        f"Error: The cache in {cache} can't be written: File too large. "
        "Name another place with --cache.\n",
    )
    assert run_ids(out.folder) == {out.summary["run_id"]}
    assert run().totals["sessions"] == 4


def test_a_second_run_on_the_folder_is_told_who_has_it(run, tmp_path):
    with open_workspace(tmp_path / "out"), pytest.raises(UsageError) as refusal:
        run(simple())
    assert f"process {os.getpid()} on" in str(refusal.value)
    assert run().totals["sessions"] == 1


def test_files_that_we_did_not_write_are_never_touched(run, tmp_path):
    folder = run(simple()).folder
    mine = ["notes.txt", "tables/sessions.csv", "charts/by-day.svg", "history/mine.json"]
    for name in mine:
        (folder / name).write_text("mine")
    (folder / "index.html").symlink_to(".ctxrot/current/report.html")
    run(fresh=True)
    with pytest.raises(UsageError, match=r"sessions\.csv was not written by ctxrot-pipeline"):
        run(report=ReportSettings(csv=True))
    assert [(folder / name).read_text() for name in mine] == ["mine"] * 4
    assert (folder / "index.html").is_symlink()


def test_somebody_elses_report_is_not_replaced(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.md").write_text("mine")
    with pytest.raises(UsageError, match=r"report\.md was not written by ctxrot-pipeline"):
        run(simple())
    assert (tmp_path / "out" / "report.md").read_text() == "mine"


@pytest.mark.parametrize("symlinks", [True, False])
def test_a_copied_output_folder_goes_on_working(symlinks, run, traces, tmp_path):
    folder = run(simple()).folder
    # As an earlier release could publish them.
    for path in [*folder.glob("[!.]*.*"), *folder.glob("tables/*")]:
        path.unlink()
        target = folder / ".ctxrot" / "current" / path.relative_to(folder)
        path.symlink_to(os.path.relpath(target, path.parent))
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks)
    out = run_fleet(traces, copy, cache=cache_beside(folder))
    assert (out.summary["batches"]["read"], len(run_ids(copy))) == (0, 1)
    assert [path for path in copy.glob("[!.]*/*") if path.is_symlink()] == []
    assert not (copy / "report.html").is_symlink()


def test_an_output_folder_of_plain_files_is_taken_over_with_its_summary(run, tmp_path):
    for name in ("report.html", "tables/steps.parquet", "charts/growth-1.svg"):
        (tmp_path / "out" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "out" / name).write_text("old")
    shutil.copy(FIXTURES / "summary-1.json", tmp_path / "out" / "summary.json")
    out = run(simple())
    assert len(run_ids(out.folder)) == 1
    assert not (out.folder / "charts" / "growth-1.svg").exists()
    kept = [json.loads(path.read_bytes()) for path in (out.folder / "history").iterdir()]
    assert json.loads((FIXTURES / "summary-1.json").read_bytes()) in kept
    assert "By run" in out.markdown


def test_after_the_reading_this_process_takes_the_place_of_one_worker():
    def who():
        time.sleep(0.2)
        return os.getpid()

    with releasing(executor := LocalExecutor(workers=2)):
        before = set(executor.run_all("read", [who] * 4))
        take_part(executor)
        after = set(executor.run_all("analyse", [who] * 4))
        assert (len(before), after - before) == (2, {os.getpid()})
        assert [psutil.pid_exists(pid) for pid in before - after] == [False]


@pytest.mark.parametrize(("jobs", "started"), [(2, 0), (3, 2), (9, 3)])
def test_workers_start_ahead_only_for_the_jobs_that_are_expected(tmp_path, jobs, started):
    def prepare():
        (tmp_path / str(os.getpid())).touch()

    def who():
        time.sleep(0.2)
        return os.getpid()

    with releasing(executor := LocalExecutor(workers=4)):
        expect(executor, jobs, prepare)
        workers = set(executor.run_all("pages", [who] * min(jobs, 4))) - {os.getpid()}
    assert workers == {int(path.name) for path in tmp_path.iterdir()}
    assert len(workers) == started


def test_a_worker_whose_job_fails_takes_the_next_job():
    """The TUI asks again and again while its input can't be read."""
    with closing(Workers(1)) as workers:
        run = workers.prepared(os.getpid)
        first = run(os.getpid)
        with pytest.raises(ValueError, match="no number"):
            run(lambda: int("no number"))
        assert run(os.getpid) == first
