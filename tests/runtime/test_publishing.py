"""Publishing by itself, with a few small files in place of a run."""

import errno
import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from ctxrot_pipeline.runtime.publishing import publish
from ctxrot_pipeline.runtime.workspace import open_workspace

NAMES = ("report.html", "tables/steps.parquet", "tables/sessions.parquet", "summary.json")

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs links.")


def published(output, label, pages=("a",)):
    """Every file holds the label, but the sessions' pages."""
    with open_workspace(output) as space:
        stamp = {"generator": "ctxrot-pipeline", "created_at": "", "run_id": label}
        for name in NAMES:
            (space.staged / name).write_text(json.dumps(stamp))
        (space.staged / "sessions").mkdir()
        for page in pages:
            (space.staged / "sessions" / f"{page}.js").write_text(page)
        publish(space)
    return output


def labels(folder):
    return [json.loads((folder / name).read_text())["run_id"] for name in NAMES]


def links_in(folder):
    return [
        path for each in ("[!.]*", "[!.]*/*") for path in folder.glob(each) if path.is_symlink()
    ]


def test_the_files_can_be_moved_away_and_current_still_holds_the_run(tmp_path):
    output = published(tmp_path / "out", "one")
    (moved := tmp_path / "moved").mkdir()
    for path in output.glob("[!.]*"):
        path.rename(moved / path.name)
    assert labels(moved) == labels(output / ".ctxrot" / "current") == ["one"] * 4
    assert labels(published(output, "two")) == ["two"] * 4
    assert labels(moved) == ["one"] * 4


def test_a_reader_of_current_keeps_its_run_until_the_run_after_next(tmp_path):
    held = (published(tmp_path, "one") / ".ctxrot" / "current").resolve()
    published(tmp_path, "two")
    assert labels(held) == ["one"] * 4
    published(tmp_path, "three")
    assert not held.exists()


def test_a_crash_at_every_step_leaves_whole_files(tmp_path, monkeypatch):
    replace = Path.replace
    for crash_at in count():
        output, calls = published(tmp_path / str(crash_at), "old", "ab"), count()

        def crashing(path, target, calls=calls, crash_at=crash_at):
            if next(calls) == crash_at:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crashing)
            try:
                published(output, "new", "bc")
                break
            except KeyboardInterrupt:
                pass
        assert len(set(labels(output / ".ctxrot" / "current"))) == 1
        # A new summary vouches for every other file.
        if labels(output)[-1] == "new":
            assert len(set(labels(output))) == 1
        assert labels(published(output, "next", "bd")) == ["next"] * 4
        assert sorted(path.read_text() for path in (output / "sessions").iterdir()) == ["b", "d"]
        assert links_in(output) == []
    assert crash_at > 3


@pytest.mark.parametrize("missing", [("link",), ("symlink",), ("link", "symlink")])
def test_a_file_system_without_links_gets_plain_files(missing, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    for name in missing:
        monkeypatch.setattr(os, name, refuse)
    for label in ("one", "two"):
        assert labels(published(tmp_path, label)) == [label] * 4
    assert (tmp_path / "sessions" / "a.js").read_text() == "a"
    assert links_in(tmp_path) == []


def test_the_drafts_of_a_killed_run_are_cleared_away(tmp_path):
    published(tmp_path, "one")
    for name in (f"history/.two.json.{'0f' * 16}", "history/.mine"):
        (tmp_path / name).write_text("{")
    published(tmp_path, "two")
    assert sorted(os.listdir(tmp_path / "history")) == [".mine", "one.json", "two.json"]  # noqa: PTH208


@pytest.mark.skipif(not shutil.which("git"), reason="It needs Git.")
def test_git_takes_the_files_themselves_and_nothing_hidden(tmp_path):
    output = published(tmp_path / "out", "one")

    def git(*words):
        home = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        return subprocess.check_output(["git", *words], cwd=output, env=home, text=True)

    git("init", "--quiet")
    git("add", ".")
    modes = {line.split()[-1]: line.split()[0] for line in git("ls-files", "-s").splitlines()}
    assert modes == dict.fromkeys([*NAMES, "sessions/a.js", "history/one.json"], "100644")
