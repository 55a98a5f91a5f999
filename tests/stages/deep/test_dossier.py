"""What the model's tools give it, and the checks of its answer, without a sandbox."""

import json

import dspy
import pytest

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.tables import AnalysedTables
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.deep import checks
from ctxrot_pipeline.stages.deep.dossier import Dossier
from ctxrot_pipeline.stages.read.texts import session_texts
from tests.builders import call, worked
from tests.support import write_jsonl
from tests.traces.formats.test_claude_code import boundary, reply, result, said, side, use

TEXT = "The build failed because the linker could not find libfoo ... so it stopped"
MADE_UP = "the compiler was never installed here"


def dossier_of(out):
    key, tables = out.session["session_key"], AnalysedTables.read(out.folder / "tables")
    return Dossier(key, tables, session_texts(tables, [key], RunConfig())[key], Redactor())


def tools_of(out):
    """As DSPy calls them, with its check of their arguments."""
    return {tool.__name__: dspy.Tool(tool) for tool in dossier_of(out).tools()}


def test_the_tools_take_numbers_and_ids_in_any_spelling(run):
    many = [reply("m2", use(f"u{n}")) for n in range(10)]
    tools = tools_of(run(said("Go."), reply("m1", use("t1")), result("t1", "found"), *many))
    for seq in (1, "1", 1.0):
        assert tools["get_completion_text"](seq=seq, max_chars="4").startswith("Read\n[")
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


def test_quotes_in_backticks_and_around_an_ellipsis(run):
    dossier = dossier_of(run(worked(call("make", {}, TEXT), "Another message entirely")))
    true = ["The build failed … find libfoo", "build failed [...] linker", "foo ... so", "`linker`"]
    false = ["T...e...d", "find libfoo ... The build failed", "build failed ... Another message"]
    assert checks.unverified_quotes([*true, *false], "", dossier) == false
    report = (
        f"## Tool Impact\n`{TEXT[:40]}`, `{MADE_UP}` and `compute_all_repetition_scores()`\n"
        "## Recommendations\nAdd `if result == previous: stop_the_run()`."
    )
    assert checks.unverified_quotes([], report, dossier) == [MADE_UP]
