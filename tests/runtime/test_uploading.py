"""`--publish`, on a real S3 server."""

import json

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from ctxrot_pipeline import UsageError
from ctxrot_pipeline.runtime.uploading import shared_names, upload
from tests.builders import looping, simple
from tests.support import FIXTURES, Output, cli, write_jsonl


@pytest.fixture
def report(tmp_path):
    """Uploads a folder with these names and the summary."""

    def upload_to(url, *names):
        for name in (*names, "summary.json"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(name)
        upload(tmp_path, shared_names(tmp_path), url)

    return upload_to


def test_a_report_within_its_input_is_published_and_never_read(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("ctxrot_pipeline.views.html.rendering.PAGES_INSIDE_BYTES", 0)
    out, url = tmp_path / "out", f"{bucket.url}/report"
    (file := tmp_path / "c.toml").write_text(f'input = "{bucket.url}"\npublish = "{url}"')
    options = ["--config", file, "-o", out, "--tokenizer", "chars"]
    bucket.put("a.jsonl", [looping("stuck")])
    assert f"Published: {url}/report.html" in cli("run", *options, "--csv").stdout
    assert "report/tables/steps.csv" in bucket.listing()
    bucket.put("report/tables/theirs.csv", b"")
    (out / "tables" / "mine.csv").touch()
    bucket.requests.clear()
    assert cli("run", *options).exit_code == 0

    listed = json.loads(bucket.get("report/published.json"))["files"]
    script = f"sessions/{Output(out).session['session_key'][:2]}.js"
    assert {"report.html", "report.md", "tables/sessions.parquet", script} < set(listed)
    assert not [name for name in listed if name.endswith(".csv")]
    others = {"a.jsonl", "report/published.json", "report/tables/theirs.csv"}
    assert bucket.listing() == {f"report/{name}" for name in listed} | others
    assert all(bucket.get(f"report/{name}") == (out / name).read_bytes() for name in listed)
    uploads = [each for each in bucket.requests if each.startswith("PUT") and "publish" not in each]
    assert uploads[-1] == "PUT report/summary.json?"
    assert uploads.index(f"PUT report/{script}?") < uploads.index("PUT report/report.html?")
    for name, kind in (("report.html", "html"), (script, "javascript")):
        head = bucket.client.head_object(Bucket=bucket.name, Key=f"report/{name}")
        assert head["ContentType"] == f"text/{kind}; charset=utf-8"
    assert Output(out).summary["left_out"]["skipped_files"] == 0


def test_only_a_reports_names_are_uploaded_or_removed(bucket, report):
    bucket.put("published.json", (FIXTURES / "published-1.json").read_bytes())
    for key in ("charts/old.svg", "traces/a.jsonl"):
        bucket.put(key, b"")
    report(bucket.url, "sessions/a.html", "diagnoses/a.json", ".ctxrot/a", "history/a.json")
    assert bucket.listing() == {
        "published.json",
        "summary.json",
        "sessions/a.html",
        "traces/a.jsonl",
    }


@pytest.mark.parametrize("text", [b"[]", b'{"format_version": 2}'])
def test_a_list_that_is_not_ours_is_left_alone(text, bucket, report):
    bucket.put("published.json", text)
    with pytest.raises(UsageError, match="another program's or a later release's"):
        report(bucket.url)
    assert bucket.listing() == {"published.json"}


def test_a_failed_upload_is_an_error_and_sends_no_summary(bucket, report):
    with pytest.raises(UsageError, match=r"there is no such bucket\. It is complete in"):
        report(f"{bucket.url}-not/report")
    bucket.deny("s3:PutObject", "report.html")
    with pytest.raises(UsageError, match="access was denied"):
        report(bucket.url, "report.html")
    assert "summary.json" not in bucket.listing()


def test_a_folder_gets_plain_files(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [simple()])
    options = ["-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars", "--publish"]
    assert cli("run", *options, f"file://{tmp_path}/www").exit_code == 0
    assert Output(tmp_path / "www").totals["sessions"] == 1
    assert not any(path.is_symlink() for path in (tmp_path / "www").rglob("*"))
    for wrong in ("www", f"file://{traces}", f"file://{tmp_path}/out"):
        assert cli("run", *options, wrong).exit_code == 2


@pytest.mark.parametrize(
    ("scheme", "option"),
    [
        ("az", {"content_settings": {"content_type": "text/html; charset=utf-8"}}),
        ("gs", {"content_type": "text/html; charset=utf-8"}),
    ],
)
def test_other_buckets_get_a_pages_type_under_their_clients_name(
    report, monkeypatch, scheme, option
):
    storage, given = MemoryFileSystem(), {}
    monkeypatch.setattr(
        storage, "put_file", lambda _, name, **options: given.update({name: options})
    )
    monkeypatch.setattr(
        "ctxrot_pipeline.runtime.uploading.open_storage", lambda _: (storage, scheme)
    )
    report(f"{scheme}://reports", "report.html")
    assert given[f"{scheme}/report.html"] == option
