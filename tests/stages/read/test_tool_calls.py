"""Understanding tool calls: their spelling, the files they touch, and their results."""

import pytest
from hypothesis import given, strategies as st

from ctxrot_pipeline.config import Phrases
from ctxrot_pipeline.config.tool_map import ToolMap
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.stages.read.signs.wording import Wording
from ctxrot_pipeline.stages.read.tool_calls.calls import Interpreter
from ctxrot_pipeline.stages.read.tool_calls.results import stable_text
from ctxrot_pipeline.stages.read.tool_calls.scopes import PathScopes
from ctxrot_pipeline.traces.model import Session, ToolCall
from tests.builders import call, shell, worked
from tests.support import cli, write_jsonl


def understood(name, arguments, output=None, error=None):
    return Interpreter(ToolMap(), Wording(Phrases())).action(
        ToolCall(name, None, arguments, output, error=error), "/repo", True
    )


def touched(action):
    return [(a.effect.value, a.path, a.first_line, a.last_line) for a in action.accesses]


SAME = [
    (shell("tool -i a -o b"), shell("tool -o b -i a")),
    (call("find", {"q": "a  b", "n": 16}), call("Find", {"N": "16", "q": " a b"})),
    (call("find", {"q": "a", "deep": True}), call("find", {"q": ["a"], "deep": "True", "x": None})),
    (call("find", {"q": {"a": 1.0, "b": []}}), call("find", {"q": '{"a": 1}'})),
    (call("find", {"file": "a.py", "n": 2}), call("find", {"target": "./a.py", "n": 2})),
    (call("pay", {"to": "a", "request_id": "1"}), call("pay", {"to": "a", "requestId": "2"})),
    (shell("grep -rn -A 3 'x y' ./src"), shell('grep  -A 3 -n -r "x y" src # again')),
    (call("Bash", {"command": "ls", "description": "a"}), call("Bash", {"command": "ls"})),
]
DIFFERENT = [
    (call("list", {"offset": 100}), call("list", {"limit": 100})),
    (call("set", {"id": 1, "enable": True}), call("set", {"id": 1, "delete": True})),
    (call("frame", {"of": "a", "timestamp": 10}), call("frame", {"of": "a", "timestamp": 20})),
    (call("Edit", {"path": "a", "old": "  x"}), call("Edit", {"path": "a", "old": "    x"})),
    (shell("tool -i a -o b"), shell("tool -o a -i b")),
    (call("fly", {"from": "a", "to": "b"}), call("fly", {"from": "b", "to": "a"})),
    (call("list", {"page": 1}), call("list", {"page": 2})),
    (call("list", {"q": "a"}), call("list", {"q": "a", "offset": 10})),
    (call("list", {"q": "a"}), call("count", {"q": "a"})),
    (call("Write", {"content": "if a:\n  b"}), call("Write", {"content": "if a:\nb"})),
    (call("issue", {"t": 1, "description": "a"}), call("issue", {"t": 1, "description": "b"})),
    (shell("grep -A 3 -B 5 x f"), shell("grep -A 5 -B 3 x f")),
    (shell("cat <<E > f\none\nE"), shell("cat <<E > f\ntwo\nE")),
]


def test_a_repeat_is_the_same_action_whatever_its_order_or_spelling(run):
    out = run(*(worked(*pair, id=f"{n:02}") for n, pair in enumerate(SAME + DIFFERENT)))
    by_session = out.sessions.select("session_key").join(
        out.steps.filter(step=2), on="session_key", maintain_order="left"
    )
    assert by_session["repeats_previous"].to_list() == [True] * len(SAME) + [False] * len(DIFFERENT)
    assert not out.steps.filter(step=1)["repeats_previous"].any()


@pytest.mark.parametrize(
    ("command", "effect", "files"),
    [
        ("cat a.py", "read", [("read", "/repo/a.py", 1, None)]),
        ("nl -ba a.py | sed -n '10,20p'", "read", [("read", "/repo/a.py", 10, 20)]),
        ("sed -n 10,90p a.py | head -n 5", "read", [("read", "/repo/a.py", 10, 14)]),
        (
            "cd src && head -30 ../a.py",
            "read",
            [("search", "/repo/src", None, None), ("read", "/repo/a.py", 1, 30)],
        ),
        ("cat a.py | grep x", "search", [("search", "/repo/a.py", None, None)]),
        ("grep -A 2 /api/users b 2>/dev/null", "search", [("search", "/repo/b", None, None)]),
        ("sed -i 's/a/b/' a.py", "write", [("write", "/repo/a.py", None, None)]),
        (
            "cat <<'E' > 'a b'\ncat x > y\nE\npython z",
            "write",
            [("write", "/repo/a b", None, None)],
        ),
        ("echo 'a > b' | tee -a log", "write", [("write", "/repo/log", None, None)]),
        ("git checkout .", "write", []),
        ("X=1 pytest -q 2>&1 | tail -5", "other", []),
        ("sleep 5; curl localhost", "wait", []),
    ],
)
def test_shell_commands(command, effect, files):
    action = understood("bash", {"command": command})
    assert (action.effect, touched(action)) == (effect, files)


def test_file_tools_and_their_line_ranges():
    assert touched(understood("Read", {"file_path": "a", "offset": 5, "limit": 10})) == [
        ("read", "/repo/a", 5, 14)
    ]
    view = {"command": "view", "path": "/b", "view_range": [3, -1]}
    assert touched(understood("str_replace_editor", view, "3\n4\n5")) == [("read", "/b", 3, 5)]
    assert understood("str_replace_editor", {"command": "create", "path": "/b"}).effect == "write"
    for arguments, output in (({"path": "a", "page": 2}, "x"), ({"path": "a"}, "[truncated]")):
        assert touched(understood("mcp__fs__read_file", arguments, output)) == [
            ("read", "/repo/a", None, None)
        ]


@given(st.text("ab '\"\\\n|&;<>()#-$E1/", max_size=40))
def test_any_text_is_some_command(text):
    assert understood("bash", {"command": text}, "").spelling().startswith("bash")


def test_the_word_error_in_a_file_and_a_search_without_a_match_are_no_failures():
    assert understood("book", {}, "Error: no seats").failed
    assert not understood("Read", {"path": "a"}, "Error: is a line of it", error=False).failed
    assert not understood("fetch", {}, "raise Error: x").failed
    assert not understood("bash", "grep x a", "Exit code 1", error=True).failed
    assert understood("bash", "grep x a", "Exit code 2\nNo such file", error=True).failed
    assert not understood("bash", "git grep x && echo y", "Exit code 1", error=True).failed
    assert not understood("read_file", {"path": "log"}, "ERROR: disk\nINFO: ok").failed
    assert understood("pay", {}, '{"success": false}').failed
    assert understood("bash", "pytest", "Exit code 1", error=True).failed


def test_times_and_ids_are_volatile_but_counts_and_pages_of_ids_are_not():
    form = "{} failed in {} at 2026-01-0{}T10:00:00Z <obj at 0x7f00aa1{}> req_a{}bcd".format
    assert stable_text(form(2, "0.31s", 1, 1, 1)) == stable_text(form(2, "12 ms", 2, 2, 2))
    assert stable_text(form(2, "1s", 1, 1, 1)) != stable_text(form(3, "1s", 1, 1, 1))
    assert stable_text("latency: 900 ms") != stable_text("latency: 3 ms")
    pages = [" ".join(f"abcdef{page}{row}" for row in range(9)) for page in (1, 2)]
    assert stable_text(pages[0]) != stable_text(pages[1])


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [
        ("/repo/a", "/repo", "inside"),
        ("/repository/a", "/repo", "outside"),
        ("/repo/a", "/repo/.worktrees/one", "inside"),
        ("/repo/a", "/repo-worktrees/one", "inside"),
        ("/u/.codex/worktrees/b2/repo/a", "/u/.codex/worktrees/a1/repo", "inside"),
        ("/tmp/a", "/repo", "system"),
        ("/home/u/.config/a", "/repo", "system"),
        ("/home/u/work/.git/a", "/repo", "outside"),
        ("/srv/env/site-packages/a", "/repo", "system"),
        ("a/b", None, "inside"),
        ("/srv/a", None, None),
    ],
)
def test_scope(path, directory, expected):
    session = Session("s", "any", Location(""), "key", working_directory=directory)
    assert PathScopes(session, ToolMap().system_paths).scope(path) == expected


def test_the_config_file_maps_tools_and_sets_thresholds(traces, tmp_path):
    peek = call("peek", {"doc": "a.md"}, "x" * 900)
    write_jsonl(traces / "a.jsonl", [worked(peek, "so", peek, "done")])
    config = tmp_path / "c.toml"

    def analyzed(text):
        config.write_text(text)
        return cli("analyze", "--full", "-i", traces, "--config", config, "--tokenizer", "chars")

    assert "stale_read" not in analyzed("").stdout
    mapped = analyzed("[tools]\nread=['peek']\npath_arguments=['doc']")
    assert "(stale_read), steps 1 to 3" in mapped.stdout
    assert "(loop), steps 1 to 3" in analyzed("[thresholds]\nloop_repeats = 2").stdout
    for text, message in (
        ("[thresholds]\nloop_repeat = 2", "did you mean loop_repeats?"),
        ("[thresholds]\nloop_repeats = 1", "a whole number from 2"),
        ("[thresholds]\nmild_score = 99", "rising order"),
        ("[tools]\nread = 3", "an array of names"),
    ):
        result = analyzed(text)
        assert (result.exit_code, message in result.stderr) == (2, True)
