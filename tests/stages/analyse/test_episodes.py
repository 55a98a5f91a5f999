"""Relapses, obstacles, refused edits, and reversals by patch and by git."""

import pytest

from ctxrot_pipeline.config import Thresholds
from tests.stages.analyse.test_trouble import does, edits, says, turn
from tests.support import write_jsonl

pytestmark = pytest.mark.figures_only

ONE, OTHER = "limit = seconds * 60", "limit = minutes * 60"
NO_DOCKER = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock."
UNCHECKED = "I changed the valve. I could not run the tests, because Docker is blocked here."


def looks(count):
    return [line for n in range(count) for line in does("Grep", f"{n} hits", pattern=f"p{n}")]


def patch(*hunks):
    body = "".join(f"*** Update File: {file}\n@@\n-{old}\n+{new}\n" for file, old, new in hunks)
    return does("apply_patch", input=f"*** Begin Patch\n{body}*** End Patch")


@pytest.mark.parametrize(
    ("error", "report", "found"),
    [
        ("fatal: unable to read tree 4be1c9a0", "Fixed. The index is rebuilt.", 1),
        ("fatal: unable to read tree 4be1c9a0", "Which branch do you mean?", 0),
        ("error: script exited with code 1", "Fixed. The index is rebuilt.", 0),
    ],
)
def test_a_failure_that_returns_after_fixes_by_command_is_a_relapse(error, report, found, run):
    def round_(number):
        failing = does("Bash", error, True, command="git status")
        mending = does("Bash", command="git read-tree HEAD")
        return turn(f"Do task {number}.", failing, mending, says(report), looks(40))

    out = run(*round_(1), *round_(2), *round_(3))
    assert len(out.spans("relapse")) == found
    if found:
        finding = out.finding("relapse")
        assert finding["evidence_steps"] == [1, 3, 44, 46, 87]
        assert finding["evidence"] == (
            "The failure of step 1 came back twice, at steps 44 and 87, though the agent had said "
            "that it was done at steps 3 and 46."
        )
        assert out.steps["in_trouble"].sum() == 4


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (NO_DOCKER, "service"),
        ("listen tcp 127.0.0.1:0: bind: operation not permitted", "sandbox"),
        ("PreToolUse:Bash hook error: use the task runner", "hook"),
        ("Permission to use Bash with command make has been denied.", "permission"),
        ("zsh: command not found: cargo", "program"),
        ("AssertionError: 1 != 2", None),
    ],
)
def test_an_obstacle_that_stops_three_steps_blocks_the_agent(output, cause, run):
    tries = [[*does("Bash", output, True, command=f"make {n}"), *looks(1)] for n in range(3)]
    found = run(*turn("Go.", *tries)).findings.filter(kind="blocked")
    assert found.select("cause", "evidence_steps").rows() == ([(cause, [1, 3, 5])] if cause else [])


@pytest.mark.parametrize(("report", "found"), [(UNCHECKED, 1), ("Done. All tests pass.", 0)])
def test_one_obstacle_blocks_only_if_the_agent_says_so(report, found, run):
    out = run(*turn("Go.", does("Bash", NO_DOCKER, True, command="docker ps"), says(report)))
    assert len(out.spans("blocked")) == found


def test_an_agent_that_said_it_was_blocked_is_not_told_to_reproduce_the_symptom(run):
    lines = turn("Mend the valve.", edits(), says(f"Fixed. {UNCHECKED}"))
    for size, words in ((5000, "It still fails."), (9000, "Nope, still broken.")):
        lines += turn(words, edits(), says("Fixed.", context=size))
    out = run(*lines, thresholds=Thresholds(policy_saving_share=0))
    finding = out.finding("false_done")
    assert finding["evidence"].endswith("At step 2 it had said that it was blocked.")
    assert (finding["cause"], "reproduce" in finding["remedy"]) == ("blocked", False)
    assert [item["value"] for item in out.summary["advice"] if item["setting"] == "trouble"] == [
        "blocked"
    ]


@pytest.mark.parametrize(("count", "found"), [(5, 0), (6, 1)])
def test_refused_edits_count_though_none_are_adjacent(count, found, run):
    def refused(number):
        change = {"file_path": "a.py", "old_string": f"x{number}", "new_string": "y"}
        return [*does("Edit", "String not found.", True, **change), *edits()]

    assert len(run(*turn("Go.", *map(refused, range(count)))).spans("refused_edits")) == found


def test_a_patch_that_takes_back_one_file_of_an_earlier_one_is_a_reversal(run):
    first = patch(("pump.py", ONE, OTHER), ("valve.py", "opens = never_at_all", "opens = daily"))
    out = run(*turn("Go.", first, looks(1), patch(("pump.py", OTHER, ONE))))
    assert out.spans("reversal") == [("reversal", 1, 3)]
    assert run(*turn("Go.", first, patch(("valve.py", OTHER, ONE)))).spans("reversal") == []


@pytest.mark.parametrize(
    ("commands", "found"),
    [
        (["git checkout -- pump.py"], 1),
        (["cd farm && git restore ./pump.py"], 1),
        (["git reset --hard"], 1),
        (["git commit -am Mend", "git revert --no-edit HEAD"], 1),
        (["git commit -am Mend", "git checkout -- pump.py"], 0),
        (["git restore --staged pump.py"], 0),
        (["git checkout -b pump.py"], 0),
        (["git checkout main", "git restore valve.py"], 0),
        (["git stash", "git reset --hard"], 0),
        (["echo git reset --hard"], 0),
        # The edit was made to see a test fail.
        (["pytest", "git checkout pump.py"], 0),
    ],
)
def test_throwing_an_edit_away_with_git_is_a_reversal(commands, found, run):
    ran = (does("Bash", command=command) for command in commands)
    assert len(run(*turn("Go.", edits(ONE, OTHER), *ran)).spans("reversal")) == found


def test_a_fix_that_is_taken_out_to_see_its_test_fail_is_no_reversal(run):
    trial = (edits(OTHER, ONE), does("Bash", command="pytest"), edits(ONE, OTHER))
    assert run(*turn("Go.", edits(ONE, OTHER), looks(4), *trial)).spans("reversal") == []


def test_asking_a_worker_for_news_again_and_again_is_polling(run):
    polls = (does("TaskOutput", f"{n} beds watered", task_id="w1") for n in range(12))
    assert run(*turn("Go.", *polls)).finding("polling")["occurrences"] == 11


def test_a_read_that_only_printed_a_usage_error_is_not_stale(run):
    def stale(first_output):
        first = does("Bash", first_output, command="nl -ba pump.py | sed -n 1,9p")
        second = does("Bash", "line\n" * 20, command="sed -n 1,20p pump.py")
        return run(*turn("Go.", first, second, says("So."))).spans("stale_read")

    assert stale("line\n" * 9) == [("stale_read", 1, 2)]
    assert stale("usage: nl [-p] [-b type] [file]") == []


def test_what_went_wrong_in_copied_calls_is_no_finding_of_the_copy(run, traces):
    lines = turn("Mend the valve.", edits(ONE, OTHER), says("Fixed."))
    lines += turn("It still fails.", edits(), says("Fixed."))
    lines += turn("Nope, still broken.", edits(OTHER, ONE), says("Fixed."))
    marks = {"sessionId": "copy", "timestamp": "2026-12-01T10:00:00Z"}
    later = [line | marks for line in (*lines, *turn("Commit it.", says("So.")))]
    write_jsonl(traces / "copy.jsonl", later)
    out = run(*lines)
    copy = out.sessions.filter(session_id="copy").row(0, named=True)
    assert sorted(out.findings["kind"]) == ["false_done", "reversal"]
    assert copy["session_key"] not in out.findings["session_key"]
    assert (copy["user_turns"], copy["rot_score"], out.turns.height) == (1, 0, 4)
