import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import webbrowser
from contextlib import closing

import pytest

from ctxrot_pipeline import CtxRotStore
from tests.builders import insert_session, lm_call, native, record, step, tool_row, write_store
from tests.session_pages import page_of
from tests.support import ROOT, SAMPLES, Output, cli, write_jsonl

CHARS = ("--tokenizer", "chars")
LOOP = "I will search the archive again"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pseudo-terminal")


def looping(id="loop01", **options):
    calls = [lm_call("A first look", 1000), *(lm_call(LOOP, 1000 * n) for n in (2, 3, 4))]
    return native(*calls, tools=[tool_row(1, "[/b]grep\x1b[2J", {}, "x" * 400)], id=id, **options)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree = (lm_call("act", call_type="action"), lm_call("ask", call_type="sub_query", parent_seq=1))
    sessions = native(*tree, id="rlm001", mode="rlm"), native(id="empty1"), looping()
    return write_store(tmp_path / "ctxrot.db", *sessions, journal="WAL")


def test_analyze_draws_the_latest_session_of_the_default_store(store):
    shown = cli("analyze", "--full", *CHARS).stdout
    assert "Repetition from step 3: 2 repeating steps, highest overlap 1.00." in shown
    assert "3 3,000 10 0.0033 1.00 1.00 1.00 repeats" in " ".join(shown.split())
    assert all(title in shown for title in ("Context growth", "4,000 │", "Tool impact"))
    assert "[/b]grep\\x1b[2J" in shown


def test_analyze_takes_a_prefix_and_draws_the_rlm_tree(store):
    shown = cli("analyze", "--full", "-d", store, "-s", "rl", *CHARS).stdout
    assert "└── step 2 sub-query-2" in shown
    assert "0 to models" in cli("analyze", "--full", "-s", "empty", *CHARS).stdout


def test_analyze_and_summary_take_any_format_and_agree_with_the_fleet(run, traces):
    (traces / "tau").symlink_to(SAMPLES / "tau-bench")
    row = run().sessions.row(0, named=True)
    options = ("--input", traces, "-s", row["session_id"], "--json", *CHARS)
    assert json.loads(cli("summary", *options).stdout)["context_tokens"] == row["context_tokens"]
    result = json.loads(cli("analyze", *options).stdout)
    assert result["summary"]["max_repetition"] == round(row["max_repetition"], 3)
    assert result["efficiency"][0]["estimated"]


def test_sessions_that_share_an_id_are_told_apart_by_key(traces):
    chats = [{"id": "same", "messages": [{"role": "assistant", "content": c}]} for c in "ab"]
    path = write_jsonl(traces / "a.jsonl", chats)
    key = cli("summary", "-i", path, "-s", "same").stderr.split()[-1].rstrip(".")
    shown = cli("summary", "-i", path, "-s", key, "--json", *CHARS).stdout
    assert json.loads(shown)["session_key"] == key


@pytest.mark.parametrize("command", ["analyze", "summary", "tail", "export", "dashboard"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-s", "nope"], "has an id that starts with 'nope'"),
        (["--db", "gone.db"], "no store at gone.db"),
        (["--db", "junk.db"], "does not start as SQLite files do"),
    ],
)
def test_an_unknown_id_or_store_gets_one_sentence(store, tmp_path, command, options, words):
    (tmp_path / "junk.db").write_text("junk")
    result = cli(command, *options)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, words in line) == (2, True)
    assert not (tmp_path / "gone.db").exists()


def test_a_bare_db_opens_the_dashboard_at_a_session_of_any_rank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worse = (looping(f"loop{n}") | {"tool_calls": []} for n in range(11))
    write_store(tmp_path / "my.db", native(lm_call("fine"), id="fine01"), *worse)
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address) or True)
    assert cli("--db", "my.db", "-s", "fine").exit_code == 0
    page, anchor = opened[0].split("#")
    report = tmp_path / "ctxrot-report" / "report.html"
    assert page == report.as_uri()
    out = Output(report.parent)
    (key,) = out.sessions.filter(session_id="fine01")["session_key"]
    assert anchor == f"session-{key}"
    assert "fine" in json.dumps(page_of(out, key)["text"])
    assert cli("--db", "my.db", "analyze").exit_code == 2


def test_reset_needs_yes_where_it_cannot_ask(store):
    assert cli("reset").exit_code == 2
    assert len(CtxRotStore(store, read_only=True).get_session_ids()) == 3
    assert cli("reset", "--yes").stdout == "Deleted 3 sessions from ctxrot.db.\n"
    assert CtxRotStore(store, read_only=True).get_session_ids() == []
    assert LOOP.encode() not in store.read_bytes()
    assert cli("reset", "--db", "gone.db", "--yes").exit_code == 2


@pytest.mark.parametrize("flag", ["--db", "-d"])
def test_reset_empties_only_the_store_that_its_flag_names(flag, store, tmp_path):
    named, configured = (shutil.copy(store, tmp_path / name) for name in ("a.db", "b.db"))
    (settings := tmp_path / "settings.toml").write_text('input = "b.db"')

    def sessions():
        paths = (store, named, configured)
        return [len(CtxRotStore(each, read_only=True).get_session_ids()) for each in paths]

    assert cli("reset", flag, named, "--yes", "--config", settings).exit_code == 0
    assert sessions() == [3, 0, 3]
    assert cli("reset", "--yes", "--config", settings).exit_code == 0
    assert sessions() == [0, 0, 3]


def test_reset_drops_every_cache_that_holds_the_store(store, tmp_path, monkeypatch):
    monkeypatch.setenv("CTXROT_CACHE", str(cache := tmp_path / ".cache"))

    def caches():
        return {each for each in (cache / "inputs").iterdir() if each.is_dir()}

    cli("usage", "-i", SAMPLES / "atif", "--tokenizer", "chars")
    unrelated = caches()
    for place in (store, store.parent):
        cli("usage", "-i", place, "--tokenizer", "chars")
    assert len(caches()) == 3
    cli("reset", "--yes")
    assert caches() == unrelated


def test_reset_drops_the_cache_that_a_flag_or_a_config_file_placed(store, tmp_path):
    (settings := tmp_path / "settings.toml").write_text('cache = "by-file"')
    for option, value, place in (
        ("--cache", "by-flag", "by-flag"),
        ("--config", settings, "by-file"),
    ):
        cli("usage", "-i", store, *CHARS, option, value)
        (cache,) = (each for each in (tmp_path / place / "inputs").iterdir() if each.is_dir())
        assert cli("reset", "--yes", option, value).exit_code == 0
        assert not cache.exists()


def command(*arguments):
    return [sys.executable, "-m", "ctxrot_pipeline", *map(str, arguments)]


@posix_only
@pytest.mark.parametrize(("answer", "left"), [(b"n\n", 3), (b"y\n", 0)])
def test_reset_asks_on_a_terminal(store, answer, left):
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    asked = subprocess.run(command("reset"), stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert b"Delete 3 sessions from ctxrot.db?" in asked.stdout
    assert len(CtxRotStore(store, read_only=True).get_session_ids()) == left


def read_until(process, words):
    lines = []
    while not lines or words not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], lines
    return lines


@posix_only
def test_tail_shows_the_latest_session_and_then_calls_as_they_arrive(store):
    with subprocess.Popen(command("tail", *CHARS), stdout=subprocess.PIPE, text=True) as tail:
        try:
            assert "rlm001" not in "".join(read_until(tail, "completed"))
            with closing(sqlite3.connect(store)) as db:
                with db:
                    insert_session(db, native(lm_call(LOOP, 32_000), id="live01", state=None))
                read_until(tail, "live01  step   1")
                with db:
                    db.execute(
                        "INSERT INTO lm_calls (session_id, seq, model, prompt_tokens, completion) "
                        "VALUES ('live01', 2, 'openai/gpt-4o-mini', 64000, ?)",
                        [LOOP],
                    )
                    db.execute(
                        "INSERT INTO tool_calls (session_id, after_seq, tool_name) "
                        "VALUES ('live01', 1, 'late'), ('live01', 2, 'search')"
                    )
                lines = read_until(tail, "live01  step   2")
        finally:
            tail.send_signal(signal.SIGINT)
    assert [" ".join(line.split()) for line in lines] == [
        "live01 step 1 used late",
        "live01 step 2 64,000 tokens window 50% overlap 0.57 repeats output ~8 ~$0.0096 search",
    ]
    assert tail.returncode == 0


def test_the_example_agent_can_be_recorded_followed_and_reported(tmp_path, run, traces):
    store = traces / "ctxrot.db"
    example = [sys.executable, "-m", "examples.looping_agent", "--db", str(store), "--pause", "0"]
    printed = subprocess.check_output(example, cwd=ROOT, text=True, timeout=120)
    stuck = printed.split()[-1].rstrip(")")
    assert (
        "out of iterations. Repetition from step 5" in cli("tail", "-d", store, "-s", stuck).stdout
    )
    assert run().sessions.filter("flagged")["session_id"].to_list() == [stuck]


@pytest.mark.parametrize(
    "names", [("a.jsonl", "a/b.jsonl"), ("b.jsonl", "B.jsonl"), ("z.jsonl", "y.jsonl")]
)
def test_run_and_summary_pick_the_same_copy_of_a_session(names, traces, tmp_path):
    inputs = []
    for tokens, name in enumerate(names, start=100):
        (traces / name).parent.mkdir(exist_ok=True)
        inputs += ["-i", write_jsonl(traces / name, [record(step("a", (tokens, 1)))])]
    for places in (inputs, ["-i", traces]):
        cli("run", *places, "-o", tmp_path / "out", "--tokenizer", "chars")
        shown = json.loads(cli("summary", *places, "--json", "--tokenizer", "chars").stdout)
        assert shown["context_tokens"] == Output(tmp_path / "out").session["context_tokens"]
