"""Traces in a bucket, on a real S3 server."""

import io
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import polars as pl
import pytest

from tests.builders import insert_session, lm_call, looping, native, simple, write_store
from tests.servers import KEY_ID, SECRET_KEY
from tests.session_pages import excerpts_of
from tests.support import (
    SAMPLES,
    Output,
    assert_same_tables,
    cli,
    free_port,
    input_cache,
    run_fleet,
)
from tests.traces.formats.test_atif import agent_step, trajectory


@pytest.fixture
def run_on(tmp_path):
    def run(url, *options):
        return cli("run", "-i", url, "-o", tmp_path / "out", "--tokenizer", "chars", *options)

    return run


def test_every_format_gives_the_tables_that_a_folder_does(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "7")
    for path in filter(lambda each: each.is_file(), SAMPLES.rglob("*")):
        bucket.put(f"t/{path.relative_to(SAMPLES).as_posix()}", path.read_bytes())
    bucket.put("t-other/a.jsonl", [simple()])
    remote = run_fleet(f"{bucket.url}/t/", tmp_path / "remote")
    local = run_fleet(SAMPLES, tmp_path / "local")
    assert sum("continuation-token" in each for each in bucket.requests) >= 3
    assert_same_tables(remote, local, ignoring=("source_file", "file", "message"))
    named = local.steps["source_file"].str.replace(str(SAMPLES), f"{bucket.url}/t", literal=True)
    assert remote.steps["source_file"].equals(named)
    assert remote.summary["inputs"] == [f"{bucket.url}/t"]
    assert "mirror" not in remote.html + remote.problems.write_json()


def test_only_new_and_changed_objects_are_downloaded(bucket, tmp_path):
    def run():
        bucket.requests.clear()
        out = run_fleet(bucket.url, tmp_path / "out")
        return sorted(out.sessions["session_id"]), sorted(bucket.downloads)

    for name in "abc":
        bucket.put(f"{name}.jsonl", [simple(name)])
    assert run() == (["a", "b", "c"], ["a.jsonl", "b.jsonl", "c.jsonl"])
    bucket.put("a.jsonl", [simple("a")])
    assert run() == (["a", "b", "c"], [])
    assert Output(tmp_path / "out").summary["batches"]["read"] == 0
    bucket.put("b.jsonl", [simple("x")])
    bucket.put("d.jsonl", [simple("d")])
    bucket.delete("c.jsonl")
    assert run() == (["a", "d", "x"], ["b.jsonl", "d.jsonl"])
    mirror = input_cache(bucket.url, tmp_path / "out") / "mirror"
    copies = [path for path in mirror.iterdir() if not path.suffix]
    assert {path.stat().st_mode & 0o077 for path in (mirror, *copies)} == {0}
    assert len(copies) == 3
    copies[0].write_text("")
    assert run()[0] == ["a", "d", "x"]


def test_any_key_is_read_and_none_names_a_local_file(bucket, tmp_path):
    keys = ["a", "a/b [1]*?.jsonl", "A", "x" * 300 + ".jsonl", "é +%20#.jsonl", "a/../../up.jsonl"]
    for number, key in enumerate(keys):
        bucket.put(key, [simple(str(number))])
    bucket.put("folder/", b"")
    bucket.put(".git/a.jsonl", [simple("clutter")])
    out = run_fleet(bucket.url, tmp_path / "out")
    assert set(out.sessions["source_file"]) == {f"{bucket.url}/{key}" for key in keys}
    assert out.problems.is_empty()
    assert run_fleet(f"{bucket.url}/A", tmp_path / "one").session["session_id"] == "2"


def test_excerpts_and_single_sessions_come_from_an_archive_in_a_bucket(bucket, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("in/a.jsonl", json.dumps(looping("stuck")))
    bucket.put("all.zip", packed.getvalue())
    out = run_fleet(bucket.url, tmp_path / "out")
    assert out.session["source_file"] == f"{bucket.url}/all.zip/in/a.jsonl"
    assert "try it once more" in excerpts_of(out)
    shown = cli("analyze", "-i", bucket.url, "--session", "stuck", "--tokenizer", "chars")
    assert (shown.exit_code, "stuck" in shown.stdout) == (0, True)
    assert "reads no bucket" in cli("validate", bucket.url).stderr


def test_files_that_belong_together_find_each_other(bucket, tmp_path):
    bucket.put("trajectory.json", [trajectory(agent_step(), continued_trajectory_ref="next.json")])
    bucket.put("next.json", [trajectory(agent_step("more", 200))])
    store = write_store(tmp_path / "s.db", native(lm_call("a"), id="old"), journal="WAL")
    with closing(sqlite3.connect(store)) as db:
        with db:
            insert_session(db, native(lm_call("b"), id="logged"))
        for name in ("s.db", "s.db-wal"):
            bucket.put(name, (tmp_path / name).read_bytes())
    out = run_fleet(bucket.url, tmp_path / "out")
    assert sorted(out.sessions["steps"]) == [1, 1, 2]
    assert out.problems.filter(pl.col("severity") != "note").is_empty()


def test_a_missing_bucket_or_prefix_is_one_sentence(bucket, run_on, traces):
    bucket.put("t/a.jsonl", [simple()])
    for url, words in (
        (f"{bucket.url}-not/t", "can't be listed: there is no such bucket."),
        (f"{bucket.url}/typo", f"There are no objects at {bucket.url}/typo."),
    ):
        result = run_on(url, "-i", f"{bucket.url}/t")
        assert (result.exit_code, result.stderr.strip().endswith(words)) == (2, True)


def test_refused_or_absent_keys_and_a_dead_server_are_one_sentence(bucket, run_on, monkeypatch):
    from moto.core import enable_iam_authentication

    with enable_iam_authentication():
        assert "access was denied (InvalidAccessKeyId)" in run_on(bucket.url).stderr
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "the connection failed or was lost" in run_on(bucket.url).stderr
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no credentials were found" in run_on(bucket.url).stderr


@pytest.mark.parametrize("flag", ["--input", "--publish"])
def test_keys_in_a_url_are_refused_and_not_repeated(flag, bucket, run_on):
    result = run_on(SAMPLES, flag, f"s3://{KEY_ID}:{SECRET_KEY}/x@{bucket.name}/t")
    assert (result.exit_code, "must hold no credentials" in result.stderr) == (2, True)
    assert SECRET_KEY not in result.output


def test_an_object_that_is_denied_archived_or_gone_is_an_error_in_the_report(
    bucket, run_on, tmp_path
):
    for name in ("a", "denied", "gone"):
        bucket.put(name, [simple(name)])
    bucket.put("archived", [simple("archived")], StorageClass="GLACIER")
    bucket.deny("s3:GetObject", "denied")
    bucket.on_request = lambda request: request == "GET gone?" and bucket.delete("gone")
    assert run_on(bucket.url, "--strict").exit_code == 1
    out = Output(tmp_path / "out")
    assert out.found("error", "file") == [
        (f"{bucket.url}/{name}",) for name in ("archived", "denied", "gone")
    ]
    assert out.summary["left_out"]["unreadable_files"] == 3


def test_an_object_that_is_replaced_meanwhile_is_read_whole(bucket, tmp_path):
    bucket.put("a", [simple("a")])
    bucket.on_request = lambda request: (
        request == "GET a?" and bucket.put("a", [simple("a"), simple("b")])
    )
    assert run_fleet(bucket.url, tmp_path / "out").totals["sessions"] == 2


@pytest.mark.parametrize("lost_at", ["continuation-token", "GET c?"])
def test_a_lost_connection_leaves_the_last_report(lost_at, bucket, run_on, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    bucket.put("a", [simple("a")])
    run_on(bucket.url)
    for name in "bc":
        bucket.put(name, [simple(name)])
    bucket.on_request = lambda request: lost_at in request and "cut"
    result = run_on(bucket.url)
    assert (result.exit_code, "connection failed or was lost" in result.stderr) == (2, True)
    assert Output(tmp_path / "out").totals["sessions"] == 1

    bucket.on_request = lambda request: None
    run_on(bucket.url)
    assert Output(tmp_path / "out").totals["sessions"] == 3
    assert (bucket.downloads.count("a"), bucket.downloads.count("b")) == (1, 1)


def test_a_local_run_loads_no_driver_and_a_missing_one_is_named(bucket, traces, tmp_path):
    (traces / "a.jsonl").write_text(json.dumps(simple()))
    script = (
        "import sys; from ctxrot_pipeline import run_pipeline\n"
        "run_pipeline('traces', 'out', tokenizer='chars', keep='9d')\n"
        "print({'apprise', 'fsspec', 'prefect'} & set(sys.modules))\n"
        "sys.modules['s3fs'] = None; run_pipeline('s3://bucket', 'out')"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"set()"
    assert b"s3:// needs the s3 extra" in done.stderr
