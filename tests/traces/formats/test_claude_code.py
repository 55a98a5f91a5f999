import itertools
import json

import pytest

from ctxrot_pipeline.config import Limits
from tests.builders import record, step
from tests.support import cli, write_jsonl

pytestmark = pytest.mark.figures_only

OPUS = "claude-opus-4-6"
_clock = itertools.count()


def line(kind, message=None, session="s1", **extra):
    tick = next(_clock)
    time = f"2026-02-09T{tick // 3600:02}:{tick // 60 % 60:02}:{tick % 60:02}.000Z"
    head = {"type": kind, "sessionId": session, "uuid": f"u{tick}", "timestamp": time}
    return {**head, "cwd": "/srv/shop", "userType": "external", "message": message, **extra}


def said(content, **extra):
    return line("user", {"role": "user", "content": content}, **extra)


def reply(id, block="ok", context=1000, output=5, model=OPUS, **extra):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block]
    usage = {"input_tokens": 3, "cache_read_input_tokens": context - 3, "output_tokens": output}
    message = {"id": id, "role": "assistant", "model": model, "content": content, "usage": usage}
    return line("assistant", message, **extra)


def use(id, name="Read"):
    return {"type": "tool_use", "id": id, "name": name, "input": {"path": id}}


def result(id, content="text", error=False, **extra):
    block = {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": error}
    return said([block], **extra)


def boundary(trigger="auto", tokens=168_000):
    details = {"trigger": trigger, "preTokens": tokens}
    return line("system", subtype="compact_boundary", compactMetadata=details)


def side(lines, agent="a1"):
    return [{**each, "isSidechain": True, "agentId": agent} for each in lines]


def progress(lines, agent="a1"):
    data = ({"type": "agent_progress", "agentId": agent, "message": each} for each in lines)
    return [line("progress", data=each, parentToolUseID="t1", toolUseID="p") for each in data]


@pytest.fixture
def delegation():
    """A parent's lines before and after its sub-agent's."""
    before = [said("Go."), reply("m1", use("t1", "Task"))]
    inner = [said("Look."), reply("m2", use("t2"), 100), result("t2"), reply("m3", "Found.", 200)]
    after = [result("t1", toolUseResult={"agentId": "a1"}), reply("m4", "Done.", 2000)]
    return before, inner, after


@pytest.mark.parametrize("request_id", [{}, {"requestId": "r1"}])
def test_one_message_id_on_three_lines_is_one_call(run, request_id):
    out = run(
        said("Go."),
        reply("m1", {"type": "thinking", "thinking": "hm"}, output=9, **request_id),
        reply("m1", use("t1"), output=9, **request_id),
        result("t1", "denied", error=True),
        reply("m1", use("t2"), output=159, **request_id),
        result("t2"),
    )
    assert out.steps.select("context_tokens", "output_tokens").rows() == [(1000, 159)]
    assert out.tool_calls.select("step", "error").rows() == [(1, True), (1, False)]
    assert out.messages["role"].to_list() == ["user", "assistant", "tool", "tool"]
    assert (out.records["accepted"], out.problems.height) == (6, 0)


def test_a_gateway_that_reuses_message_ids_still_has_separate_requests(run):
    assert (
        run(reply("m", requestId="r1"), reply("m", context=2000, requestId="r2")).totals["calls"]
        == 2
    )


@pytest.mark.parametrize("form", ["sidechain", "chain", "file", "folder", "progress", "both"])
def test_a_sub_agent_is_a_thread_of_its_parent_in_every_form(run, traces, delegation, form):
    before, inner, after = delegation
    chained = [
        {**each, "isSidechain": True, "parentUuid": previous and previous["uuid"]}
        for previous, each in zip([None, *inner], inner, strict=False)
    ]
    within = {"sidechain": side(inner), "chain": chained, "progress": progress(inner)}
    within["both"] = progress(inner[:3])
    write_jsonl(traces / "s1.jsonl", [*before, *within.get(form, []), *after])
    if form in ("file", "folder", "both"):
        folder = traces if form == "file" else traces / "s1" / "subagents"
        folder.mkdir(parents=True, exist_ok=True)
        write_jsonl(folder / "agent-a1.jsonl", side(inner))
    out = run()
    thread = f"sidechain-{inner[0]['uuid']}" if form == "chain" else "a1"
    assert out.steps.select("thread", "parent_step", "context_tokens", "context_growth").rows() == [
        ("main", None, 1000, None),
        (thread, 1, 100, None),
        (thread, 1, 200, 100),
        ("main", None, 2000, 1000),
    ]
    assert out.tool_calls.select("step", "tool_name").rows() == [(1, "Task"), (2, "Read")]
    results = out.messages.filter(role="tool").select("tool_name", "entered_step")
    assert sorted(results.rows()) == [("Read", 3), ("Task", 4)]
    assert out.session["source_file"].endswith("s1.jsonl")
    assert out.problems.is_empty()


def test_a_session_in_several_files_is_whole_in_the_session_commands(traces, delegation):
    before, inner, after = delegation
    write_jsonl(traces / "s1.jsonl", [*before, *after])
    write_jsonl(traces / "agent-a1.jsonl", side(inner))
    shown = cli("summary", "-i", traces, "-s", "s1", "--json", "--tokenizer", "chars").stdout
    assert json.loads(shown)["context_tokens"] == 3300


def test_sub_agents_without_a_parent_form_a_session_and_warm_ups_are_not_scored(run, traces):
    (traces / "s1.jsonl").touch()
    write_jsonl(traces / "agent-a.jsonl", side([said("Warmup"), reply("m1", "I am ready")], "a"))
    write_jsonl(traces / "agent-b.jsonl", side([said("Look."), reply("m2", "I am ready")], "b"))
    out = run()
    assert (out.session["session_id"], out.session["model"]) == ("s1", OPUS)
    assert out.column("ngram_jaccard") == [None, 0]
    assert out.steps["cost_usd"].min() > 0


@pytest.mark.parametrize("keeps_old_id", [True, False])
def test_a_resumed_or_forked_session_keeps_its_history_as_copies(run, traces, keeps_old_id):
    history = [said("Go."), reply("m1", output=1), reply("m2", context=2000)]
    copies = [
        each if keeps_old_id else {**each, "sessionId": "a2", "timestamp": "2026-02-10T00:00:00Z"}
        for each in history
    ]
    copies[1] = {**copies[1], "message": reply("m1", output=40)["message"]}
    write_jsonl(traces / "s1.jsonl", history)
    write_jsonl(traces / "a2.jsonl", [*copies, reply("m3", context=3000, session="a2")])
    out = run()
    figures = out.sessions.select("session_id", "steps", "context_tokens", "output_tokens")
    assert sorted(figures.rows()) == [("a2", 3, 3000, 5), ("s1", 2, 3000, 45)]
    assert out.totals["calls"] == 3


def test_copies_and_earlier_snapshots_of_a_transcript_count_once(run, traces):
    lines = [said("Go."), reply("m1"), reply("m2", context=2000)]
    for name, content in (("s1", lines + lines), ("twin", lines + lines), ("early", lines[:2])):
        write_jsonl(traces / f"{name}.jsonl", content)
    out = run()
    assert out.column("context_tokens") == [1000, 2000]
    assert out.records == {"read": 14, "accepted": 6, "rejected": 0, "duplicate": 8}


def test_transcripts_that_were_joined_end_to_end_stay_apart(run):
    out = run(said("a"), reply("m1"), said("b", session="s2"), reply("m2", session="s2"))
    assert out.sessions.select("session_id", "steps").rows() == [("s1", 1), ("s2", 1)]


def test_a_transcript_beside_its_opentraces_export_counts_once(run, traces):
    call = reply("m1")
    write_jsonl(traces / "s1.jsonl", [call])
    exported = step("ok", (3, 5, 997, 0), timestamp=call["timestamp"])
    out = run(record(exported, id="stem", agent="claude-code"))
    assert (out.totals["calls"], out.totals["copied_calls"]) == (1, 1)


@pytest.mark.parametrize(("trigger", "window"), [("auto", 168_000), ("manual", 1_000_000)])
def test_a_compaction_empties_the_context_and_may_show_the_window(run, trigger, window):
    out = run(
        said("Go."),
        reply("m1", context=160_000),
        reply("x", model="<synthetic>"),
        boundary(trigger),
        said("What happened so far.", isCompactSummary=True),
        reply("m2", context=20_000),
    )
    assert (out.session["compactions"], out.column("after_compaction")) == (1, [False, True])
    assert out.column("context_window") == [window] * 2
    users = out.messages.filter(role="user").select("entered_step", "left_step")
    assert users.rows() == [(1, 2), (2, None)]


@pytest.mark.whole_run
def test_a_placeholder_is_billed_as_reported_and_efficiency_comes_from_the_text(run):
    out = run(reply("m1", "word " * 400, output=2), reply("m2", "short", output=100))
    assert out.column("output_tokens") == [2, 100]
    assert out.column("efficiency_ratio") == [0.5, 0.1]
    assert "are a floor: for 1 call, Claude Code logged a placeholder" in out.markdown


def test_images_the_working_directory_and_the_project(run, traces):
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 100_000}}
    (traces / "-srv-shop").mkdir()
    lines = [said([image, image]), reply("m1", use("t1")), result("t1", [image])]
    write_jsonl(traces / "-srv-shop" / "s1.jsonl", lines)
    out = run()
    assert out.messages.filter(tokens=0)["images"].to_list() == [2, 1]
    assert (out.session["project"], out.session["working_directory"]) == ("-srv-shop", "/srv/shop")


def test_every_line_is_accounted_for(run, traces):
    summary = {"type": "summary", "summary": "A title", "leafUuid": "u"}
    write_jsonl(traces / "titles.jsonl", [summary])
    lines = [json.dumps(summary), json.dumps(said("Go.")), "{torn", "[1]", json.dumps(reply("m1"))]
    (traces / "s1.jsonl").write_text("\n".join([*lines, '{"type": "new-kind"}']))
    out = run()
    assert out.records == {"read": 7, "accepted": 5, "rejected": 2, "duplicate": 0}
    assert out.found("error", "line") == [(3,), (4,)]


def test_a_huge_transcript_is_measured_in_pieces_to_the_same_totals(run):
    lines = [said("Go.")]
    for number in range(12):
        lines += [reply(f"m{number}", use(f"t{number}")), result(f"t{number}", "x" * 500)]
        lines += [boundary()] * (number in (2, 5))
    whole, cut = run(*lines), run(limits=Limits(transcript_piece_bytes=1000))
    assert (cut.totals, cut.records) == (pytest.approx(whole.totals), whole.records)
    assert cut.session["compactions"] == 2
    assert cut.column("provider_call_id") == whole.column("provider_call_id")


def test_a_look_alike_from_another_agent_is_skipped(run, traces):
    foreign = {"type": "assistant", "uuid": "u", "sessionId": "q", "message": {"parts": []}}
    write_jsonl(traces / "other.jsonl", [foreign])
    assert run(reply("m1")).found("note") == [("skipped_file",)]


def test_a_call_that_two_sub_agents_hold_counts_once(run):
    shared = reply("m1", context=50_000)
    out = run(*side([shared], "a1"), *side([shared, reply("m2", context=51_000)], "a2"))
    assert out.steps.select("thread", "copied").rows() == [
        ("a1", False),
        ("a2", True),
        ("a2", False),
    ]


def test_the_final_output_count_is_kept_from_whichever_file_has_it(run, traces):
    write_jsonl(traces / "live.jsonl", [reply("m1", output=9), reply("m1", output=159)])
    write_jsonl(traces / "stale.jsonl", [reply("m1", output=9)])
    assert run().column("output_tokens") == [159]


@pytest.mark.parametrize("logged", ["in the queue alone", "as an attachment", "as a prompt"])
def test_words_typed_while_the_agent_works_are_one_turn(run, logged):
    def queue(operation, **extra):
        return {"type": "queue-operation", "operation": operation, "sessionId": "s1", **extra}

    words = "No, that is the wrong file."
    own_line = {
        "in the queue alone": [],
        "as an attachment": [
            line("attachment", attachment={"type": "queued_command", "prompt": words})
        ],
        "as a prompt": [said(words)],
    }
    out = run(
        said("Mend the parser."),
        queue("enqueue", content="A draft that was taken back."),
        queue("popAll", content="A draft that was taken back."),
        reply("m1", use("t1")),
        queue("enqueue", content='{"task_id":"b1"}'),
        queue("enqueue", content=words),
        queue("remove"),
        queue("remove"),
        result("t1"),
        *own_line[logged],
        reply("m2"),
    )
    assert out.turns["step"].to_list() == [1, 2]
    assert out.messages.filter(role="user")["characters"].to_list() == [16, len(words)]
