"""`--session` reads only the slices that the last run's cache doesn't rule out."""

import json
import shutil
from pathlib import Path

import pytest

from ctxrot_pipeline.stages.read.parts import PartReader
from tests.builders import looping, simple
from tests.support import cli, write_jsonl
from tests.traces.formats.test_atif import agent_step, save, trajectory
from tests.traces.formats.test_claude_code import reply


@pytest.fixture
def look(traces, tmp_path, monkeypatch):
    """Gives a session's figures, the parts that were read for it, and the warnings."""
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text("[limits]\nbatch_mb = 0.1\n")
    options = ["-i", "traces", "--tokenizer", "chars", "--config", "small.toml"]
    parts, sessions = [], PartReader.sessions

    def watched(reader, part, name=None):
        parts.append(part)
        return sessions(reader, part, name)

    def looked(wanted):
        whole = cli("summary", *options, "--json", "-s", wanted)
        parts.clear()
        result = cli("summary", *options, "--json", "-s", wanted, "--report", "out")
        assert result.stdout == whole.stdout
        read = {part for part in parts if hasattr(part, "path")}
        return json.loads(result.stdout), read, result.stderr

    monkeypatch.setattr(PartReader, "sessions", watched)
    looked.run = lambda: cli("run", *options, "-o", "out", "--workers", 1)
    looked.options, looked.parts = options, parts
    return looked


def names(parts):
    return sorted(part.path.name for part in parts)


def test_only_its_own_and_changed_files_are_read_and_all_errors_are_told(look, traces):
    for name in "abc":
        write_jsonl(traces / f"{name}.jsonl", [simple(f"{name}-1")])
    with (traces / "c.jsonl").open("a") as file:
        file.write("{broken\n")
    look.run()
    _, read, warnings = look("a-")
    assert names(read) == ["a.jsonl"]
    assert "1 error, such as traces/c.jsonl:2" in warnings
    write_jsonl(traces / "b.jsonl", [looping("a-1")])
    session, read, _ = look("a-")
    assert (names(read), session["source_file"]) == (["a.jsonl", "b.jsonl"], "traces/b.jsonl")


def test_of_a_large_file_only_one_range_is_read(look, traces):
    path = write_jsonl(traces / "a.jsonl", [looping(f"s{n}.") for n in range(150)])
    look.run()
    _, (part,), _ = look("s75.")
    assert 0 < part.start < part.end < path.stat().st_size


def test_new_and_changed_files_may_hold_more_of_it(look, traces):
    for name in ("wanted", "other", "third"):
        write_jsonl(traces / f"{name}.jsonl", [reply(name, session=name)])
    look.run()
    for name in ("new", "other"):
        more = reply(name, session="wanted", isSidechain=True, agentId=name)
        write_jsonl(traces / f"{name}.jsonl", [more])
    session, read, _ = look("wanted")
    assert (session["steps"], names(read)) == (3, ["new.jsonl", "other.jsonl", "wanted.jsonl"])


def test_a_session_that_the_run_lacks_is_found_in_what_is_new(look, traces):
    write_jsonl(traces / "a.jsonl", [simple("a")])
    look.run()
    write_jsonl(traces / "late.jsonl", [simple("late")])
    session, read, _ = look("late")
    assert (session["session_id"], names(read)) == ("late", ["late.jsonl"])


def test_the_usual_output_folder_needs_no_flag(look, traces):
    for name in "ab":
        write_jsonl(traces / f"{name}.jsonl", [simple(name)])
    look.run()
    Path("out").rename("ctxrot-report")
    look.parts.clear()
    assert cli("summary", *look.options, "-s", "a").exit_code == 0
    assert names(set(look.parts)) == ["a.jsonl"]


def test_a_new_file_that_goes_on_in_a_cached_one_has_all_read(look, traces):
    save(traces / "sequel.json", trajectory(agent_step("b"), session_id="later"))
    look.run()
    first = trajectory(agent_step("a"), session_id="first", continued_trajectory_ref="sequel.json")
    save(traces / "first.json", first)
    assert look("first")[0]["steps"] == 2


def test_a_new_file_that_a_cached_one_goes_on_in_is_no_session_of_its_own(look, traces):
    first = trajectory(agent_step("a"), session_id="first", continued_trajectory_ref="sequel.json")
    save(traces / "first.json", first)
    look.run()
    save(traces / "sequel.json", trajectory(agent_step("b"), session_id="later"))
    assert look("first")[0]["steps"] == 2
    result = cli("summary", *look.options, "-s", "later", "--report", "out")
    assert (result.exit_code, "No session" in result.stderr) == (2, True)


def test_a_linked_folder_is_skipped_too(look, traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [simple("a")])
    (tmp_path / "far").mkdir()
    write_jsonl(tmp_path / "far" / "b.jsonl", [simple("b")])
    (traces / "link").symlink_to(tmp_path / "far")
    look.run()
    assert names(look("a")[1]) == ["a.jsonl"]


def test_a_misspelt_report_is_refused(look):
    result = cli("summary", *look.options, "-s", "a", "--report", "nope")
    assert (result.exit_code, "no output folder at nope" in result.stderr) == (2, True)


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda at: (at / "manifest").write_text("x")])
def test_without_a_usable_cache_all_is_read(look, traces, damage):
    for name in "ab":
        write_jsonl(traces / f"{name}.jsonl", [simple(name)])
    look.run()
    for segment in list(Path("out").glob(".ctxrot/cache/read-*/*")):
        damage(segment)
    assert names(look("a")[1]) == ["a.jsonl", "b.jsonl"]
