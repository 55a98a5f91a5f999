"""`--keep`: deleted sources go on counting, until they are too old."""

import gzip
import json
import os
import shlex
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from importlib import import_module

import pytest

from ctxrot_pipeline import UsageError
from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.inputs.copies import copy_in, kept_folder
from ctxrot_pipeline.runtime.workers import Workers, in_this_process
from ctxrot_pipeline.views.tui.app import Browser
from ctxrot_pipeline.views.tui.step_text import StepTexts
from tests.builders import insert_session, lm_call, looping, native, simple, user, write_store
from tests.session_pages import excerpts_of, page_of
from tests.support import FIXTURES, SAMPLES, assert_same_tables, cli, run_fleet, write_jsonl

KEEP = timedelta(90)


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "out" / ".ctxrot" / "kept"


def written(path, days_ago):
    write_jsonl(path, [simple(path.stem)])
    os.utime(path, (time.time() - days_ago * 86_400,) * 2)
    return path


def ids(out):
    return sorted(out.sessions["session_id"])


def test_every_format_outlives_its_files_and_the_cache(run, traces):
    shutil.copytree(SAMPLES, traces / "samples", copy_function=shutil.copyfile)
    before = run(keep=KEEP)
    shutil.rmtree(traces / "samples")
    after = run(keep=KEEP, fresh=True)
    # Files without a session are not kept, and neither are the notes about them.
    assert after.summary["left_out"]["skipped_files"] == 0
    before.problems = before.problems.remove(code="skipped_file")
    assert_same_tables(after, before)


def test_a_copy_is_private_packed_and_gives_excerpts_under_other_settings(run, traces, kept):
    (traces / "notes.txt").write_text("no trace")
    run(looping("stuck"), keep=KEEP)
    size = (traces / "records.jsonl").stat().st_size
    (traces / "records.jsonl").unlink()
    out = run(keep=KEEP, thresholds=Thresholds(briefing_bytes=7))
    assert "try it once more" in excerpts_of(out)
    copy, _ = sorted(kept.iterdir())
    assert (kept.stat().st_mode & 0o077, copy.stat().st_mode & 0o077) == (0, 0)
    assert copy.stat().st_size < size / 2


def test_a_deleted_file_is_forgotten_by_its_age(run, traces, kept):
    paths = [written(traces / f"{days}.jsonl", days) for days in (10, 60, 100)]
    written(traces / "stays.jsonl", 100)
    assert ids(run(keep=KEEP)) == ["10", "100", "60", "stays"]
    for path in paths:
        path.unlink()
    assert ids(run(keep=KEEP)) == ["10", "60", "stays"]
    assert ids(run()) == ["stays"]
    assert ids(run(keep=timedelta(30))) == ["10", "stays"]
    assert len(list(kept.iterdir())) == 2
    assert ids(run(keep=timedelta(0))) == ["stays"]
    assert not list(kept.iterdir())


def test_a_run_without_the_setting_still_removes_what_has_expired(run, traces, kept):
    run(simple(), keep=KEEP)
    (record,) = kept.glob("*.json")
    record.write_text(
        json.dumps(json.loads(record.read_text()) | {"expires": "2001-01-01T00:00:00Z"})
    )
    run()
    assert not list(kept.iterdir())


def test_the_latest_content_is_kept_even_of_a_store_in_use(run, traces):
    store = write_store(traces / "s.db", native(lm_call("a"), id="old"), journal="WAL")
    run(simple("a"), keep=KEEP)
    with closing(sqlite3.connect(store)) as db:
        with db:
            insert_session(db, native(lm_call("b"), id="logged"))
        run(simple("a"), simple("b"), keep=KEEP)
    shutil.rmtree(traces)
    out = run(keep=KEEP)
    assert ids(out) == ["a", "b", "logged", "old"]
    assert out.found("warning", "code", "file") == [("missing_input", str(traces))]


def test_a_renamed_or_compressed_file_counts_once(run, traces):
    for name in ("a", "b"):
        messages = [user(name), {"role": "assistant", "content": "yes"}]
        write_jsonl(traces / f"{name}.jsonl", [{"messages": messages}])
    run(keep=KEEP)
    (traces / "a.jsonl").rename(traces / "c.jsonl")
    (traces / "b.jsonl.gz").write_bytes(gzip.compress((traces / "b.jsonl").read_bytes()))
    (traces / "b.jsonl").unlink()
    out = run(keep=KEEP)
    assert (ids(out), out.records["duplicate"]) == (["b", "c"], 0)


def test_copies_count_only_for_the_input_that_they_came_from(run, traces, tmp_path):
    run(simple("a"), keep=KEEP)
    (traces / "records.jsonl").unlink()
    other = written(tmp_path / "traces.jsonl", 1)
    assert ids(run_fleet(other, tmp_path / "out", keep=KEEP)) == ["traces"]
    assert ids(run(keep=KEEP)) == ["a"]
    with pytest.raises(UsageError, match="There is no file or folder"):
        run_fleet(tmp_path / "typo", tmp_path / "out", keep=KEEP)


def test_a_buckets_objects_are_kept_too(bucket, tmp_path):
    bucket.put("a.jsonl", [looping("stuck")])
    run_fleet(bucket.url, tmp_path / "out", keep=KEEP)
    bucket.delete("a.jsonl")
    out = run_fleet(bucket.url, tmp_path / "out", keep=KEEP)
    assert out.session["source_file"] == f"{bucket.url}/a.jsonl"
    assert "try it once more" in excerpts_of(out)


def test_a_pages_command_opens_a_session_of_a_bucket_or_a_kept_copy(bucket, tmp_path, monkeypatch):
    def browse(browser):
        snapshot = browser._snapshot
        texts = StepTexts(snapshot.session(key), snapshot.stand_ins, browser._config)
        shown.append(texts.passages(1, False))

    bucket.put("gone.jsonl", [looping("gone")])
    bucket.put("stays.jsonl", [looping("stays")])
    run_fleet(bucket.url, tmp_path / "my out", keep=KEEP)
    bucket.delete("gone.jsonl")
    out, shown = run_fleet(bucket.url, tmp_path / "my out", keep=KEEP), []
    # The browser's own download must give the text.
    copy_in(kept_folder(out.folder), f"{bucket.url}/stays.jsonl").unlink()
    # By name, since `cli.tui` is also the command.
    monkeypatch.setattr(import_module("ctxrot_pipeline.cli.tui"), "_is_in_a_terminal", lambda: True)
    monkeypatch.setattr(Workers, "prepared", lambda *_: in_this_process)
    monkeypatch.setattr(Browser, "run", browse)
    for key, name in out.sessions["session_key", "session_id"].rows():
        _, *words = shlex.split(page_of(out, key)["command"])
        assert cli(*words, "--tokenizer", "chars").exit_code == 0
        assert (f"Result of {name}", "no") in shown.pop()


@pytest.mark.parametrize("pattern", ["*.json", "?" * 32])
def test_a_damaged_copy_is_an_error_in_the_report(pattern, run, traces, kept):
    run(simple("a"), keep=KEEP)
    (traces / "records.jsonl").unlink()
    (path,) = kept.glob(pattern)
    path.write_bytes(path.read_bytes()[:40])
    written(traces / "b.jsonl", 1)
    out = run(keep=KEEP)
    assert (ids(out), out.summary["problems"]["errors"]) == (["b"], 1)


def test_the_first_format_is_read_and_a_later_one_refused(bucket, tmp_path, kept):
    bucket.client.create_bucket(Bucket="team")
    shutil.copytree(FIXTURES / "kept-1", kept)
    out = run_fleet("s3://team/traces", tmp_path / "out", keep=timedelta(36_500))
    assert out.session["source_file"] == "s3://team/traces/a.jsonl"
    next(kept.glob("*.json")).write_text('{"format_version": 2}')
    with pytest.raises(UsageError, match="need a later release"):
        run_fleet("s3://team/traces", tmp_path / "out")


@pytest.mark.parametrize("value", ["90", "soon", "9999999w"])
def test_the_setting_takes_a_length_of_time(value, traces):
    result = cli("run", "-i", traces, "--keep", value)
    assert (result.exit_code, "--keep must be" in result.stderr) == (2, True)
