"""What the model's tools give it, and the checks of its answer, without a sandbox."""

import json
import re
from itertools import chain

import dspy
import pytest

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.deep import checks, searching, tools as tools_module
from ctxrot_pipeline.stages.deep.dossier import Dossier
from tests.builders import call, user, worked
from tests.stages.deep.support import SECRET
from tests.support import write_jsonl
from tests.traces.formats.test_claude_code import boundary, reply, result, said, side, use

TEXT = "The build failed because the linker could not find libfoo ... so it stopped"
MADE_UP = "the compiler was never installed here"


def dossier_of(out):
    key, tables = out.session["session_key"], AnalysedTables.read(out.folder / "tables")
    return Dossier(key, tables, RunConfig(), Redactor())


def tools_of(out):
    """As DSPy calls them, with its check of their arguments."""
    return {tool.__name__: dspy.Tool(tool) for tool in tools_module.tools_of(dossier_of(out))}


def test_the_tools_take_numbers_and_ids_in_any_spelling(run):
    many = [reply("m2", use(f"u{n}")) for n in range(10)]
    tools = tools_of(run(said("Go."), reply("m1", use("t1")), result("t1", "found"), *many))
    for seq in (1, "1", 1.0):
        assert tools["get_completion_text"](seq=seq, max_chars="4").startswith("Re\n[")
        assert "Go." in tools["get_messages_json"](seq=seq, max_chars=None)
    for id in ("1.1", 1.1, "t1"):
        assert tools["get_tool_output"](tool_call_id=id) == "found"
    with pytest.raises(ValueError, match=r"may be '2\.1' or '2\.10'"):
        tools["get_tool_output"](tool_call_id=2.1)
    with pytest.raises(ValueError, match="not a whole number"):
        tools["get_completion_text"](seq=1.5)


@pytest.mark.parametrize("second", ["goes on", "overlaps", "repeats all", "is compacted"])
def test_a_thread_in_several_files_has_its_whole_context(run, traces, second):
    first = [said("Go."), reply("m1", "one"), said("More."), reply("m2", "two")]
    write_jsonl(traces / "agent-a1.jsonl", side([said("Look."), reply("m9", "aside")]))
    start = {"overlaps": first[2:], "repeats all": first, "is compacted": [boundary()]}
    rest = [said("Again."), reply("m3", "three"), said("End."), reply("m4", "four")]
    write_jsonl(traces / "s1.jsonl", first)
    write_jsonl(traces / "s1-more.jsonl", [*start.get(second, []), *rest])
    tool = tools_of(out := run())["get_messages_json"]
    main = out.steps.filter(thread="main")["step"]
    read = [[message["content"] for message in json.loads(tool(seq=seq))] for seq in main]
    earlier = [] if second == "is compacted" else ["Go.", "one", "More.", "two"]
    assert read == [
        ["Go."],
        ["Go.", "one", "More."],
        [*earlier, "Again."],
        [*earlier, "Again.", "three", "End."],
    ]


@pytest.mark.parametrize(
    ("prose", "unknown"),
    [
        ("Steps 1, 2, 999", [999]),
        ("steps 1, 70, and 80-90; iteration 500", [70, 80, 90, 500]),
        ("from step 1,200 on", [1200]),
        ("At step 3, 500 lines came. In steps 1 and 2, 4,000 tokens, or step 2 to 50%.", []),
    ],
)
def test_steps_that_the_prose_names(prose, unknown):
    assert checks.unknown_steps([], prose, 6) == unknown


def test_quotes_in_prose_and_around_an_ellipsis(run):
    dossier = dossier_of(run(worked(call("make", {}, TEXT), "Another message entirely")))
    true = [
        "The build failed … find libfoo",
        "build failed [...] linker",
        "not find libfoo ... so",
        "the `linker` could not",
    ]
    false = ["T...e...d", "find libfoo ... The build failed", "build failed ... Another message"]
    assert checks.unverified_quotes([*true, *false], "", dossier) == false
    prose = f'It said "{TEXT[:40]}", and "{MADE_UP}" of a "short term".'
    assert checks.unverified_quotes([], prose, dossier) == [MADE_UP]


def test_a_quote_holds_with_other_marks_but_only_near_its_episode(run):
    said = "I can\u2019t find the \u201clinker\u201d \u2014 it's **gone**"
    dossier = dossier_of(run(worked(said, *(f"Reply {n}." for n in range(9)))))
    quote = 'I can\'t find the "linker" - it\u2019s gone'
    given = [(1, quote), (10, quote), (1, ""), (1, "I"), (0, quote), (None, quote)]
    episodes = checks.episodes([{"first_step": n, "quote": q} for n, q in given], dossier)
    assert [each.checked for each in episodes] == [True] + [False] * 5


def test_the_timeline_has_what_a_person_would_open_first(run):
    out = run(
        said("Mend the caf\u00e9 page."),
        reply("m1", use("t1")),
        result("t1", f"Reading.\nError: no such file as {SECRET}", error=True),
        reply("m2", "All done."),
        said("<system-reminder>Be brief.</system-reminder>"),
        boundary(),
        said("No, it is still broken."),
        reply("m3", "Sorry."),
        said("Forget it."),
    )
    lines = re.sub(r" \(.*?\)", "", tools_of(out)["get_timeline"]()).splitlines()
    assert lines[1].startswith("1 Read {")
    assert lines[1].endswith("FAILED: Error: no such file as [REDACTED]")
    assert [lines[0], *lines[2:]] == [
        "1 TASK: Mend the caf\u00e9 page.",
        "2 AGENT: All done.",
        "3 CONTEXT COMPACTED",
        "3 USER: No, it is still broken.",
        "3 AGENT: Sorry.",
        "3 USER: Forget it.",
    ]


def test_a_long_timeline_folds_its_calls_and_then_keeps_the_newest(run):
    work = [[call("grep", {"for": f"{n} {'x' * 90}"})] * 3 + [f"Done with {n}."] for n in range(20)]
    timeline = dossier_of(run(worked(*chain(*work)))).timeline
    assert timeline.text(1, 80).count("grep {") == 60
    assert "77-79 grep x3\n80 AGENT: Done with 19." in timeline.text(1, 80, limit=1000)
    cut = timeline.text(1, 80, limit=300)
    assert ["are left out" in cut, "Done with 19." in cut, "Done with 5." in cut] == [1, 1, 0]


def test_a_programs_input_is_its_task(run):
    session = worked(call("search", {"q": "bridge"}, "A record."), dspy=True)
    session["lm_calls"][0]["inputs"] = [user("[[ ## question ## ]]\nWho built it?")]
    first, second = tools_of(run(session))["get_timeline"]().splitlines()
    assert re.fullmatch(r"1 TASK .*Who built it\?", first)
    assert second == '1 search {"q": "bridge"} -> A record.'


def test_text_comes_as_text_and_a_cut_keeps_the_newest(run):
    escaped = json.dumps({"said": "\u65e5\u672c \U0001f600", "password": "hunter2-x"})
    tools = tools_of(run(worked(call("get", {"q": "\u65e5\u672c"}, escaped), "Newest.", "End.")))
    texts = [tools["get_messages_json"](seq=3), tools["get_tool_output"](tool_call_id="1.1")]
    texts += [tools["get_step"](seq=1), tools["search"](pattern="said")]
    for text in texts:
        assert "\u65e5\u672c \U0001f600" in text
        assert not re.search(r"\\u|hunter2", text)
    assert "Newest." in tools["get_messages_json"](seq=3, max_chars=30)


def test_a_search_finds_no_secret_and_cannot_hang(run, monkeypatch):
    search = tools_of(run(worked(call("env", {}, f"main( {SECRET}"), "a" * 60 + "!")))["search"]
    assert search(pattern="MAIN(") == "1.1 result: main( [REDACTED]"
    assert search(pattern=SECRET[:12]) == "(No match.)"
    monkeypatch.setattr(searching, "_SEARCH_SECONDS", 0.3)
    assert "took too long" in search(pattern="(a+)+$")


def test_a_summary_can_be_read_whole_and_a_prompt_that_was_taken_back_is_no_last_word(run):
    summary, first = "The work so far. " * 100, reply("m1", "Done.")
    tools = tools_of(
        run(
            said("Go."),
            first,
            said("A false start", parentUuid=first["uuid"]),
            said("Go on.", parentUuid=first["uuid"]),
            reply("m2"),
            boundary(),
            said(summary, isCompactSummary=True),
            reply("m3"),
            said("Still broken."),
        )
    )
    last = tools["get_step"](seq=3, max_chars=2000)
    assert summary in last
    assert "Still broken." in last
    assert "A false start" not in last


def test_a_few_letters_are_no_quote_unless_they_are_a_whole_message():
    texts = [searching.plain(each) for each in (TEXT, "Wrong.")]
    assert not searching.holds(texts, "the linker")
    assert searching.holds(texts, "Wrong.")
    assert searching.holds(texts, "the linker could not")
