"""Episodes of trouble, the findings that were false, and what is certain."""

import base64
import itertools

import pytest

from ctxrot_pipeline.config import Phrases
from ctxrot_pipeline.stages.read.signs.failures import failure_signature
from tests.builders import assistant, call, record, shell, step, user, worked
from tests.support import measured, write_jsonl
from tests.traces.formats import test_claude_code as claude

pytestmark = pytest.mark.figures_only

_ids = itertools.count()
FAILING = "--- FAIL: TestPump (0.{}s)\nFAIL\nFAIL\tfarm/pump\t0.1s"
PASTED = "$ farm water --zone 7\nerror: valve 7: no answer from controller 10.0.0.{}"


def says(text, **extra):
    return [claude.reply(f"m{next(_ids)}", text, **extra)]


def does(name, output="ok", error=False, **arguments):
    id = f"t{next(_ids)}"
    use = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    return [claude.reply(f"m{id}", use), claude.result(id, output, error)]


def edits(old=None, new=None):
    number = next(_ids)
    old, new = old or f"limit = first_value_{number}", new or f"limit = other_value_{number}"
    return does("Edit", file_path="pump.py", old_string=old, new_string=new)


def turn(text, *work):
    return [claude.said(text), *itertools.chain(*work)]


@pytest.mark.whole_run
def test_a_fix_that_the_user_keeps_refuting_is_flagged_in_any_language(run):
    lines = turn(PASTED.format(1), edits(), says("Fixed."))
    for number in (2, 3, 4):
        lines += turn(f"Hmm.\n{PASTED.format(number)}", edits(), says(f"Hotovo {number}, fixed."))
    out = run(*lines)
    finding = out.finding("false_done")
    assert (finding["first_step"], finding["last_step"], finding["occurrences"]) == (3, 7, 3)
    assert finding["evidence"] == (
        "The agent said that it was done at steps 2, 4 and 6, and each time the user answered that "
        "something was wrong. The user had to report the same problem again at steps 3, 5 and 7."
    )
    assert finding["evidence_steps"] == [2, 3, 4, 5, 6, 7]
    assert finding["evidence_turns"] == out.turns["position"].to_list()[1:]
    assert finding["episode_usd"] == pytest.approx(sum(out.column("cost_usd")[2:7]))
    assert (finding["certain"], out.session["flag_reasons"]) == (False, "false_done relapse")
    assert out.steps.filter("in_trouble")["step"].to_list() == [3, 4, 5, 6, 7]
    assert "Not done after all" in out.html


def test_corrections_close_together_are_an_episode_and_settings_add_words(run):
    lines = turn("Rename the zones.", says("Which way?"))
    lines += turn("That's not what I meant.", says("You\u2019re right, the beds."))
    lines += turn("Zase špatně.", says("The rows, then."))
    assert run(*lines).spans("corrections") == []
    out = run(*lines, phrases=Phrases(push_back=("zase špatně",)))
    assert out.finding("corrections")["evidence"] == (
        "The user corrected the agent twice, at steps 2 and 3. "
        "The agent admitted a mistake at step 2."
    )


def test_a_long_smooth_session_with_a_change_of_plan_scores_under_a_short_troubled_one(run):
    refused = "The user doesn't want to proceed with this tool use."
    lines = turn("It doesn't work: mend it.", does("Bash", refused, True, command="make"))
    lines += [claude.said("[Request interrupted by user for tool use]")]
    lines += turn("Now you may.", does("Bash", command="make"), says("Done.", context=900_000))
    lines += turn("<command-name>/copy</command-name>") + turn(
        "Next task.", *(edits() for _ in range(30))
    )
    out = run(*lines)
    counts = [out.session[name] for name in ("user_turns", "interrupts", "rejections", "flagged")]
    assert counts == [3, 1, 1, False]
    assert (out.tool_calls["failed"].sum(), out.spans("failed_retry")) == (0, [])
    assert out.session["rot_score"] < 10


def test_a_failure_that_survives_edits_is_no_progress_even_behind_a_pipe(run):
    def tests(number):
        return does("Bash", FAILING.format(number), command="go test ./... 2>&1 | tail -20")

    rounds = (line for number in range(4) for line in (*edits(), *tests(number)))
    out = run(*turn("Mend the pump.", rounds))
    assert out.tool_calls["failed"].sum() == 4
    assert out.spans("no_progress") == [("no_progress", 2, 8)]


@pytest.mark.parametrize(
    ("command", "output", "failed"),
    [
        ("pytest -q | tail", "FAILED tests/a.py::test_b - KeyError\n1 failed in 0.2s", True),
        ("cargo build 2>&1 | head", "error[E0425]: cannot find value", True),
        ("npx tsc | head", "a.ts(1,2): error TS2304: Cannot find name", True),
        ("npx vitest | tail", "\x1b[41m FAIL \x1b[49m src/pump.test.ts > opens", True),
        ("# Once more\nnpx playwright test | tail", "  1 failed\n  3 passed (9s)", True),
        ("bun test | tail", "(fail) pump > opens [2ms]\n 1 fail", True),
        ("dotnet test | tail", "Failed!  - Failed: 1, Passed: 3", True),
        ("bun test | tail", " 4 pass\n 0 fail", False),
        ("pytest -q | tail", "12 passed in 0.2s", False),
        ("cat test.log", FAILING, False),
        ("gh run view --log-failed | grep test", FAILING, False),
    ],
)
def test_only_a_run_that_fails_now_is_a_hidden_failure(command, output, failed, traces):
    lines = turn("Go.", does("Bash", output, command=command))
    assert measured(write_jsonl(traces / "a.jsonl", lines)).tool_calls["failed"].item() is failed


def test_mochas_failures_are_told_apart_by_their_tests_and_not_by_the_noise_after_them():
    def output(test):
        return f"  1 failing\n  1) Pump\n       {test}:\n\n  x\nERROR: Failed parsing extensions"

    tests = ["opens", "closes at night"]
    assert [failure_signature(output(test)) for test in tests] == tests


def test_taking_back_an_edit_is_a_reversal_but_removing_debug_output_is_not(run):
    one, other, traced = (
        "limit = seconds * 60",
        "limit = minutes * 60",
        "limit = seconds * 60\nprint(limit, 'is the limit')",
    )
    lines = turn(
        "Go.", edits(one, other), edits(other, one), edits(one, traced), edits(traced, one)
    )
    assert run(*lines).spans("reversal") == [("reversal", 1, 2)]


def test_an_unused_import_is_no_reversal_and_a_closer_look_is_no_run_of_errors(run):
    bare, more = "import sys", "import sys\nfrom farm.valves import open_valve"
    looks = (does("Bash", FAILING, command=f"go test | tail -{n}") for n in (5, 20, 50))
    out = run(*turn("Go.", edits(bare, more), edits(more, bare), *looks))
    assert (out.spans("reversal"), out.spans("error_run")) == ([], [])


@pytest.mark.parametrize(("between", "found"), [([], 0), (turn("Undo that."), 1)])
def test_a_change_set_aside_for_its_own_commit_is_no_reversal(between, found, run):
    one, other = "limit = seconds * 60", "limit = minutes * 60"
    commit = does("Bash", command="git add -A && git commit -m 'Mend the pump'")
    out = run(*turn("Go.", edits(one, other), commit), *between, *edits(other, one))
    assert len(out.spans("reversal")) == found


@pytest.mark.parametrize(("fails_again", "found"), [(False, 0), (True, 1)])
def test_reading_a_file_and_then_editing_it_again_is_a_recovery(fails_again, found, run):
    def edit(fails):
        change = {"file_path": "a.py", "old_string": "x", "new_string": "y"}
        return does("Edit", "Read it first." if fails else "ok", fails, **change)

    out = run(*turn("Go.", edit(True), does("Read", "x", file_path="a.py"), edit(fails_again)))
    assert len(out.spans("failed_retry")) == found


def test_silent_calls_and_a_report_of_a_call_are_no_collapse_or_repetition(run):
    thoughts = [" ".join(f"w{n}x{word}" for word in range(40)) for n in range(8)]
    calls = [call("look", {"at": n}, f"r{n}", text=t) for n, t in enumerate(thoughts + [None] * 6)]
    assert run(worked(*calls)).spans("collapse") == []
    out = run(worked(call("think", {"thought": thoughts[0]}), thoughts[0], thoughts[0]))
    assert out.spans("repetition") == [("repetition", 3, 3)]


def test_reading_the_same_again_after_a_compaction_is_forgetting(run):
    def reading(*names):
        return [line for name in names for line in does("Read", f"all of {name}", file_path=name)]

    before = turn("Go.", reading("a.py", "b.py", "c.py", "pump.py"))
    out = run(
        *before,
        claude.boundary(),
        *turn("Go on.", reading("a.py", "b.py", "c.py", "pump.py"), edits()),
    )
    assert (out.spans("forgetting"), out.finding("forgetting")["occurrences"]) == (
        [("forgetting", 5, 7)],
        3,
    )
    asked = (line for number in range(3) for line in (*says("So."), *turn(f"Task {number}.")))
    out = run(*before, *asked, claude.boundary(), *reading("a.py", "b.py", "c.py"))
    assert out.spans("forgetting") == []
    review = turn("Review the valves anew. " * 5, reading("a.py", "b.py", "c.py"))
    assert run(*before, claude.boundary(), *review).spans("forgetting") == []


def test_reading_again_what_a_sub_agent_has_changed_is_no_forgetting(run):
    def reading(version):
        return [does("Read", f"{version} of {name}", file_path=name) for name in "abc"]

    before = turn("Go.", *reading("one"), does("Task", "Rewrote them.", prompt="Tidy up."))
    for version, found in (("one", 1), ("two", 0)):
        out = run(*before, claude.boundary(), *turn("Go on.", *reading(version)))
        assert len(out.spans("forgetting")) == found


@pytest.mark.parametrize(("shots", "loops"), [(b"abcd", 0), (b"aaaa", 1)])
def test_different_screenshots_are_different_results(shots, loops, run):
    def image(byte):
        return [
            {"type": "image", "source": {"data": base64.b64encode(bytes([byte]) * 99).decode()}}
        ]

    assert (
        len(run(*turn("Page on.", *(does("click", image(b), x=1) for b in shots))).spans("loop"))
        == loops
    )


def test_a_table_is_no_collapse_but_a_numbered_runaway_is(run):
    table = "\n".join(f"| plot {n} |" + " yes | no |" * 12 for n in range(60))
    again = "I will now check the pump and the valve once more, to be quite sure that they work. "
    runaway = "\n".join(f"{n}. {again * 2}" for n in range(90))
    assert run(worked(table, "So.", runaway)).spans("collapse") == [("collapse", 3, 3)]


def test_dividers_between_different_lines_are_no_collapse_but_endless_ones_are(run):
    dashes, stars = "- " * 40 + "\n", "* " * 40 + "\n"
    tags = [f"Row {n} of the seedlings\n" for n in range(30)]
    divided = dashes.join(tags)
    framed = "".join(stars + tag + stars for tag in tags)
    endless = "".join(tags) + dashes * 60
    same_between = dashes.join(tags[:1] * 30)
    out = run(worked(divided, framed, endless, same_between))
    assert out.spans("collapse") == [("collapse", 3, 3), ("collapse", 4, 4)]


@pytest.mark.parametrize(
    ("prompt", "path", "scope"),
    [
        ("See ../barn too.", "/srv/barn/a.py", "asked"),
        ("Compare with the barn repo.", "/srv/barn/a.py", "asked"),
        ("How does the barn API do it?", "/srv/shop-barn-api/a.py", "asked"),
        ("barnリポジトリも見て", "/srv/barn/a.py", "asked"),
        ("Mend the shop.", "/srv/shop-barn/a.py", "outside"),
        ("Go.", "/srv/shop-worktrees/fix/a.py", "inside"),
        ("Go.", "/srv/spare/a.py", "inside"),
        ("Go.", "/srv/barn/a.py", "outside"),
    ],
)
def test_worktrees_and_folders_that_the_user_named_are_no_tangent(prompt, path, scope, traces):
    lines = turn(
        prompt, does("Bash", command="git worktree add ../spare"), does("Read", file_path=path)
    )
    assert measured(write_jsonl(traces / "a.jsonl", lines)).file_accesses["scope"].item() == scope


def test_a_loop_of_errors_without_content(run):
    failing = step(None, (9, 1), ("open_valve", {"zone": 7}, None))
    failing["observations"][0]["error"] = "tool_error"
    assert run(record(*[failing] * 4)).spans("loop") == [("loop", 1, 4)]


@pytest.mark.parametrize("shows_prompts", [True, False])
def test_one_classifier_over_many_inputs_is_no_streak(shows_prompts, run):
    def classifying(number):
        prompt = {"messages": [user(f"Sort letter {number}.")]} if shows_prompts else {}
        return step("The category of this letter is billing.", (200 + number * 7 % 5, 9), **prompt)

    out = run(record(*map(classifying, range(10))))
    assert (out.findings.height, out.session["flagged"], out.session["rot_score"]) == (0, False, 0)


@pytest.mark.whole_run
def test_the_two_sums_are_shown_apart(run):
    out = run(worked(call("fetch", {}, "x" * 60_000), *[shell("make")] * 3, "Done."))
    certain = dict(out.findings.select("kind", "certain").rows())
    assert (certain["loop"], certain["large_output"]) == (True, False)
    assert out.totals["certain_usd"] == pytest.approx(
        out.findings.filter("certain")["wasted_usd"].sum()
    )
    assert 0 < out.totals["certain_usd"] < out.totals["wasted_usd"]
    assert "was plain waste, and up to" in out.markdown


@pytest.mark.whole_run
def test_the_headline_names_no_plain_waste_where_there_is_none(run):
    out = run(worked(call("fetch", {}, "x" * 60_000), shell("make"), "Done."))
    assert out.totals["certain_usd"] == 0 < out.totals["wasted_usd"]
    assert "is flagged, and up to $" in out.markdown
    assert "was plain waste" not in out.markdown


@pytest.mark.parametrize(
    ("minutes", "lifetime", "kind"),
    [
        (2, "5m", "cache_break"),
        (20, "5m", "cache_expiry"),
        (20, "1h", "cache_break"),
        (70, "1h", "cache_expiry"),
    ],
)
def test_a_pause_that_outlives_the_cache_is_an_expiry(minutes, lifetime, kind, run):
    def writing(minute):
        written = {
            "cache_creation_input_tokens": 50_000,
            "cache_creation": {f"ephemeral_{lifetime}_input_tokens": 50_000},
        }
        usage = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 1, **written}
        return assistant(str(minute), usage=usage, timestamp=1_772_445_600 + 60 * minute)

    out = run(
        {
            "model": "claude-sonnet-4-6",
            "messages": [user("a"), writing(0), user("b"), writing(minutes)],
        }
    )
    price = {"5m": 3.75, "1h": 6}[lifetime]
    assert out.finding(kind)["wasted_usd"] == pytest.approx(50_000 * (price - 0.3) / 1e6)


def test_a_long_prefix_that_is_never_cached(run):
    out = run(worked(*(shell(f"make {n}") for n in range(7)), cached=False, opening=8000))
    assert out.finding("uncached_prefix")["wasted_tokens"] == sum(out.column("context_tokens")[:-1])
    assert run(worked(*(shell(f"make {n}") for n in range(7)), opening=8000)).findings.is_empty()
