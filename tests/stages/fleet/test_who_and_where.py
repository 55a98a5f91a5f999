"""Repositories, branches, and tags from folders."""

import io
import json
import shutil
import tarfile
from datetime import timedelta

import pytest

from ctxrot_pipeline import run_pipeline
from tests.builders import lm_call, native, simple
from tests.support import Output, cli, run_fleet, write_jsonl
from tests.traces.formats.test_claude_code import reply
from tests.views.test_report import pages

PLACES = {
    "home": ("/srv/shop", "main"),
    "tree": ("/srv/shop/.claude/worktrees/cart", "fix/cart"),
    "beside": ("/srv/shop.worktrees/tax", "backup/main"),
    "windows": ("C:\\src\\Shop", "fix/tax"),
    "other": ("/srv/shop-docs", "main"),
}


def put(folder, name, *records):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    write_jsonl(folder / name, records)


def tags_of(out):
    return {
        name: json.loads(tags or "{}") for name, tags in out.sessions["session_id", "tags"].rows()
    }


def packed(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, record in members.items():
            (info := tarfile.TarInfo(name)).size = len(text := json.dumps(record).encode())
            archive.addfile(info, io.BytesIO(text))
    return data.getvalue()


def test_a_repository_with_its_worktrees_and_a_branch_group_and_filter(traces, tmp_path):
    def chosen(**filters):
        result = run_pipeline(traces, tmp_path / "out", tokenizer="chars", **filters)
        return set(result.sessions["session_id"])

    for name, (folder, branch) in PLACES.items():
        put(traces, f"{name}.jsonl", reply(name, session=name, cwd=folder, gitBranch=branch))
    put(traces, "nowhere.jsonl", simple("nowhere"))
    assert chosen(projects="shop") == {"home", "tree", "beside", "windows"}
    assert "By branch" in Output(tmp_path / "out").markdown
    assert chosen(projects=["/srv/shop/", "c:/src"], branches="*/*") == {
        "tree",
        "beside",
        "windows",
    }
    assert chosen(projects="-srv-*-docs") == {"other"}
    options = ["-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars"]
    cli("run", *options, "--project", "shop*", "--branch", "main")
    out = Output(tmp_path / "out")
    assert set(out.sessions["session_id"]) == {"home", "other"}
    assert out.summary["left_out"]["filtered_sessions"] == 4
    assert all(words in out.markdown for words in ("By repository", "`shop-docs`"))
    assert "By branch" not in out.markdown
    groups = json.loads(cli("compare", out.folder, "--by", "repository", "--json").stdout)["groups"]
    assert [group["value"] for group in groups] == ["shop", "shop-docs"]


def test_a_relative_path_names_no_repository(run):
    def at(id, folder, remote=None):
        built = native(lm_call("a"), id=id)
        built["session"] |= {"working_directory": folder, "remote": remote}
        return built

    out = run(at("a", "/srv/shop", "."), at("b", "/srv/mill", "../"), at("c", "."))
    names = dict(out.sessions.select("session_id", "repository").rows())
    assert names == {"a": "shop", "b": "mill", "c": None}


def test_folders_become_tags_that_group_filter_and_compare(traces, tmp_path):
    tagged = native(lm_call("a"), id="tagged")
    tagged["session"]["tags_json"] = json.dumps({"team": "its own", "version": "2"})
    put(traces, "web/p1/a.jsonl", tagged)
    for name in ("web/p2/deeper/b", "team=data/person=p3/c", "data/d", "e"):
        put(traces, f"{name}.jsonl", simple(name[-1]))
    options = ["-i", traces / "web", "-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars"]
    options += ["--folder-tags", "team/person"]
    cli("run", *options)
    out = Output(tmp_path / "out")
    assert tags_of(out) == {
        "tagged": {"team": "web", "person": "p1", "version": "2"},
        "b": {"team": "web", "person": "p2"},
        "c": {"team": "data", "person": "p3"},
        "d": {"team": "data"},
        "e": {},
    }
    for page in pages(out):
        assert all(f"By {name}" in page.text for name in ("team folder", "person folder", "tag"))
        row = page.cells.index("web")
        assert (page.cells[row + 2], "team=web" in page.cells) == ("2", False)
    assert "#sessions?tag=team%3Dweb" in out.html
    groups = json.loads(cli("compare", out.folder, "--by", "team", "--json").stdout)["groups"]
    assert {group["value"]: group["sessions"] for group in groups} == {"data": 2, "web": 2}

    cli("run", *options, "--tag", "team=web", "--tag", "person=p2", "--tag", "person=p3")
    out = Output(tmp_path / "out")
    assert (out.session["session_id"], out.summary["batches"]["read"]) == ("b", 0)


def test_buckets_archives_and_kept_copies_have_folders_too(bucket, traces, tmp_path):
    def tags(source):
        out = run_fleet(source, tmp_path / "out", folder_tags="*/team/person", keep=timedelta(9))
        return {name: (each["team"], each["person"]) for name, each in tags_of(out).items()}

    members = {"may/web/p1/a.json": simple("a"), "may/data/p2/b.json": simple("b")}
    bucket.put("t/may.tar.gz", packed(members))
    bucket.put("t/june/web/p3.tgz", packed({"c.json": simple("c")}))
    bucket.put("t/june/web/web/d.jsonl", [simple("d")])
    expected = {"a": ("web", "p1"), "b": ("data", "p2"), "c": ("web", "p3"), "d": ("web", "web")}
    assert tags(f"{bucket.url}/t/") == expected
    bucket.delete("t/may.tar.gz")
    assert tags(f"{bucket.url}/t/") == expected

    (archive := traces / "all.tgz").write_bytes(packed({"all/may/web/p1/a.json": simple("a")}))
    assert tags(archive) == {"a": ("web", "p1")}
    shutil.rmtree(traces)
    assert tags(archive) == {"a": ("web", "p1")}


def test_a_folders_name_stays_text(run, traces):
    names = ["<img src=x onerror=alert(1)>", "a | **b** [c](d)", 'é "e" {f}']
    for number, name in enumerate(names):
        put(traces, f"{name}/a.jsonl", simple(str(number)))
    for page in pages(run(folder_tags="model")):
        assert set(names) <= set(page.cells)
        assert "onerror" not in page.text.replace(names[0], "")


@pytest.mark.parametrize("layout", ["*", "team//person", "team/team", "a=b", "team,person", "<b>"])
def test_levels_without_names_of_their_own_are_refused(layout, traces):
    result = cli("run", "-i", traces, "--folder-tags", layout)
    assert (result.exit_code, "--folder-tags takes a name" in result.stderr) == (2, True)


def test_a_swe_bench_task_belongs_to_the_repository_that_its_id_names(run):
    places = {
        "scikit-learn__scikit-learn-10297": "/testbed",
        "sphinx-doc__sphinx-8595": "/testbed",
        "own": "/testbed",
        "web__ticket-12": "/srv/shop",
    }
    out = run(*(reply(name, session=name, cwd=folder) for name, folder in places.items()))
    assert out.sessions["repository"].to_list() == ["scikit-learn", "sphinx", "testbed", "shop"]
