"""Ordinary work that looks like a finding, each beside the real thing."""

import pytest

from tests.builders import assistant, user
from tests.stages.analyse.test_trouble import does, edits, says, turn

pytestmark = pytest.mark.figures_only

BARE, MORE = "def pump():", "def pump():\n    open_the_valve(zone, seconds)"


@pytest.mark.parametrize(
    ("after", "found"),
    [
        ([], 1),
        (does("Write", file_path="valve.py", content="def run():\n" + MORE.split("\n")[1]), 0),
        (edits("def valve():", MORE.replace("pump", "valve")), 0),
        ([*does("Bash", command="git commit -am 'Mend the rest'"), *edits(BARE, MORE)], 0),
        (edits(BARE, MORE), 2),
    ],
    ids=["dropped", "moved to a new file", "moved", "set aside for a commit", "to and fro"],
)
def test_lines_that_live_on_are_no_reversal(after, found, run):
    out = run(*turn("Go.", edits(BARE, MORE), edits(MORE, BARE), after))
    assert out.findings.filter(kind="reversal")["occurrences"].sum() == found


@pytest.mark.parametrize(
    ("failing", "found"),
    [(["ab"] * 4, 1), (["abcd", "abc", "ab", "a"], 0), (["a", "z"] * 4, 0)],
    ids=["the same", "ever fewer", "another between"],
)
def test_only_edits_that_change_no_failure_are_no_progress(failing, found, run):
    def tests(names):
        output = "".join(f"FAILED t.py::test_{name} - KeyError\n" for name in names)
        return [*edits(), *does("Bash", output, True, command="pytest")]

    assert len(run(*turn("Go.", *map(tests, failing))).spans("no_progress")) == found


@pytest.mark.parametrize(
    ("output", "found"),
    [
        ("pump.py:1:0: C0114: Missing module docstring\n" * 12, 0),
        ("  File pump.py, line 1\n" * 20 + "KeyError: 'no such valve'", 1),
        ("pylint: command not found", 1),
        ("pump.py:1:0 lint/style/useConst\n" * 20 + "Found 20 errors.", 1),
    ],
    ids=["a report", "a crash", "a complaint", "a verdict"],
)
def test_a_report_that_only_sets_its_status_is_no_run_of_errors(output, found, run):
    runs = (does("Bash", output, True, command=f"pylint {name}.py") for name in "abc")
    assert len(run(*turn("Go.", *runs)).spans("error_run")) == found


def test_hunting_for_the_name_of_a_failing_test_is_no_run_of_errors(run):
    shown = {"tail -3": "FAIL", "grep FAIL": "FAIL\tfarm/pump", "head": "--- FAIL: TestPump"}
    looks = (does("Bash", text, command=f"go test | {pipe}") for pipe, text in shown.items())
    out = run(*turn("Go.", *looks))
    assert (out.tool_calls["failed"].sum(), out.spans("error_run")) == (3, [])


@pytest.mark.parametrize(("times", "found"), [(2, 0), (3, 1)])
def test_refusing_once_more_when_asked_again_is_no_repetition(times, found, run):
    refusal = "I am sorry, but the seeds that you ordered cannot be taken back, not even {} bags."
    asked = (turn(f"And {n} bags?", says(refusal.format(n))) for n in range(times))
    assert len(run(*(line for lines in asked for line in lines)).spans("repetition")) == found


@pytest.mark.parametrize(
    ("model", "read", "found"),
    [("gemini-3-pro-preview", 12_000, 0), ("gemini-3-pro-preview", 0, 1), ("gpt-4o", 12_000, 1)],
)
def test_an_automatic_cache_that_is_one_block_behind_has_not_broken(model, read, found, run):
    def reading(cached):
        details = {"cached_tokens": cached}
        usage = {"prompt_tokens": 17_000, "completion_tokens": 1, "prompt_tokens_details": details}
        return assistant(str(cached), usage=usage)

    out = run({"model": model, "messages": [user("a"), reading(16_000), user("b"), reading(read)]})
    assert len(out.spans("cache_break")) == found


@pytest.mark.parametrize(
    ("words", "found"), [("That didn't fix it.", 1), ("Ann didn't fix CI.", 0)]
)
def test_what_someone_else_did_not_fix_is_no_correction(words, found, run):
    lines = turn("Go.", says("Which way?")) + turn("That's wrong.", says("Sorry, the beds."))
    assert len(run(*lines, *turn(words, says("I see."))).spans("corrections")) == found
