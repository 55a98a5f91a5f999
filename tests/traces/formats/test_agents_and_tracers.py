"""Codex, Gemini CLI, OpenCode, MLflow, Langfuse, LangSmith and Inspect AI."""

import json

import pytest
from backports.zstd import zipfile

from tests.support import cli, measured, run_fleet, write_jsonl
from tests.traces.formats import agent_runs, databases, one_run
from tests.traces.formats.one_run import TURNS, at, codex, codex_line, opencode

pytestmark = pytest.mark.figures_only

RECORDS = one_run.RECORDS | agent_runs.RECORDS


def eval_log(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as log:
        log.writestr("samples/1_epoch_1.json", json.dumps(one_run.inspect()[0]))
        log.writestr("summaries.json", json.dumps([{"id": 1, "epoch": 1}]))


def gemini_document(path):
    header, *lines = one_run.gemini_cli()
    messages = {line["id"]: line for line in lines if "id" in line}
    path.write_text(json.dumps({**header, "messages": list(messages.values())}, indent=2))


WRITERS = {
    **{
        f"{name}.jsonl": lambda path, made=made: write_jsonl(path, made())
        for name, made in RECORDS.items()
    },
    "codex-new.jsonl": lambda path: write_jsonl(path, codex(is_new=True)),
    "gemini-old.json": gemini_document,
    "langfuse-bulk.jsonl": lambda path: write_jsonl(path, one_run.langfuse()[0]["observations"]),
    "opencode.db": databases.opencode_database,
    "opencode-2.db": agent_runs.opencode_2_database,
    "mlflow.db": databases.mlflow_database,
    "inspect.eval": eval_log,
}


@pytest.mark.whole_run
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_runs_own_figures_and_findings(name, run, traces):
    WRITERS[name](traces / name)
    out = run()
    assert out.problems.rows() == []
    assert out.steps.select(
        "context_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens"
    ).rows() == [(t.context, t.cached, 50, 20) for t in TURNS]
    assert out.totals["cost_usd"] == pytest.approx((7500 * 2.5 + 13_500 * 1.25 + 300 * 10) / 1e6)
    assert out.tool_calls.select("step", "tool_name", "failed").rows() == [
        (t.number, t.tool, t.failed) for t in TURNS[:5]
    ]
    assert out.messages.filter(role="tool")["entered_step"].to_list() == [2, 3, 4, 5, 6]
    assert out.messages.filter(role="user")["characters"].to_list() == [len(one_run.TASK)]
    assert out.spans("loop") == [("loop", 3, 5)]
    assert out.replays["not_replayable"].count() == 0
    assert out.session["success"] is (True if name.startswith(("inspect", "mlflow.db")) else None)
    assert "gone.csv" in out.html
    assert [path.name for path in traces.iterdir()] == [name]


def test_the_new_formats_read_back_from_an_export(traces, tmp_path):
    for name, made in RECORDS.items():
        write_jsonl(traces / f"{name}.jsonl", made())
    cli("export", "-i", traces, "--all", "-o", tmp_path / "all.jsonl")
    original, again = (
        run_fleet(each, tmp_path / "out") for each in (traces, tmp_path / "all.jsonl")
    )
    assert again.totals == pytest.approx(original.totals)
    assert again.totals["calls"] == 6 * len(RECORDS)


def own_calls(out):
    return out.steps.filter(~out.steps["copied"]).group_by("thread").len().sort("thread").rows()


SPAWNED = {"subagent": {"thread_spawn": {"parent_thread_id": "main"}}}


@pytest.mark.whole_run
@pytest.mark.parametrize("style", ["replays", "inherits"])
def test_a_codex_fork_counts_only_its_own_calls(style, run, traces):
    parent = codex(TURNS[:4])
    inherited = sum(turn.total for turn in TURNS[:4])
    head, *own = codex(TURNS[4:], id="fork", total=inherited, forked_from_id="main", source=SPAWNED)
    history = parent if style == "replays" else parent[-2:-1]
    write_jsonl(traces / "parent.jsonl", parent)
    write_jsonl(
        traces / "fork.jsonl", [head, *({**line, "timestamp": at(0)} for line in history), *own]
    )
    out = run()
    assert own_calls(out) == [("fork", 2), ("main", 4)]
    assert (out.session["context_tokens"], out.found("warning")) == (21_000, [])


def test_a_codex_compaction_is_billed_and_clears_the_context(traces):
    lines = codex(TURNS[:2])
    usage = one_run.codex_usage(TURNS[2])
    total = {"total_tokens": sum(turn.total for turn in TURNS[:3])}
    info = {"total_token_usage": total, "last_token_usage": usage}
    lines += [
        codex_line(25, "event_msg", type="token_count", info=info),
        codex_line(26, "compacted", message="So far."),
    ]
    lines += codex(TURNS[3:4], total=total["total_tokens"])[3:]
    out = measured(write_jsonl(traces / "a.jsonl", lines))
    assert out.steps.select("context_tokens", "after_compaction").rows() == [
        (1000, False),
        (2000, False),
        (3000, False),
        (4000, True),
    ]
    assert out.messages.filter(entered_step=4)["characters"].to_list() == [len("So far.")]


def test_codexs_patches_name_their_files_and_its_empty_input_is_a_wait(traces):
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n*** Add File: b/c.py\n*** End Patch"
    items = [
        {"type": "custom_tool_call", "name": "apply_patch", "input": patch},
        *(
            {
                "type": "function_call",
                "name": "write_stdin",
                "arguments": json.dumps({"chars": each}),
            }
            for each in ("", "q")
        ),
    ]
    lines = [*codex([]), *(codex_line(1, "response_item", **item) for item in items)]
    out = measured(write_jsonl(traces / "a.jsonl", lines))
    assert out.tool_calls["effect"].to_list() == ["write", "wait", "other"]
    assert out.file_accesses["path"].to_list() == ["/srv/farm/a.py", "/srv/farm/b/c.py"]


def test_the_first_codex_rollouts_have_bare_items_and_no_usage(traces):
    items = [line["payload"] for line in codex() if line["type"] == "response_item"]
    header = {"id": "old", "timestamp": at(0), "instructions": None}
    out = measured(write_jsonl(traces / "a.jsonl", [header, *items]))
    assert out.steps["context_estimated"].to_list() == [True] * 6


@pytest.mark.parametrize("undo", [{"$rewindTo": "m2"}, {"$patch": {"removeIds": ["m2", "r2"]}}])
def test_what_gemini_cli_undoes_was_billed_but_leaves_the_context(undo, traces):
    lines = one_run.gemini_cli()
    out = measured(write_jsonl(traces / "a.jsonl", [*lines[:10], undo, *lines[10:]]))
    assert out.steps.height == 6
    assert out.messages.filter(entered_step=3).is_empty()
    assert out.messages.filter(role="tool")["entered_step"].to_list() == [2, None, 4, 5, 6]


def test_opencodes_forks_are_copies_and_its_children_threads(run):
    fork = opencode(TURNS[:3], id="ses_fork", created=25)
    out = run(
        *opencode(TURNS[:2]), *fork, *opencode(TURNS[3:], id="ses_child", parentID="ses_main")
    )
    assert own_calls(out) == [("main", 3), ("ses_child", 3)]
    assert (out.sessions.height, out.totals["context_tokens"]) == (2, 21_000)


@pytest.mark.parametrize("total", [{"total": 1050}, {}])
def test_opencode_versions_that_count_reasoning_inside_the_output(total, traces):
    (export,) = opencode(TURNS[:1])
    export["messages"][1]["parts"][-1]["tokens"] = {
        "input": 1000,
        "output": 50,
        "reasoning": 20,
        **total,
    }
    assert measured(write_jsonl(traces / "a.jsonl", [export])).steps["output_tokens"].item() == 50


def test_opencodes_pruning_and_summaries_leave_the_context(traces):
    (export,) = opencode()
    messages = export["messages"]
    messages[1]["parts"][1]["state"]["time"] = {"compacted": messages[3]["info"]["time"]["created"]}
    messages[4]["info"]["summary"] = True
    out = measured(write_jsonl(traces / "a.jsonl", [export]))
    assert out.messages.filter(role="tool")["left_step"].to_list()[:3] == [3, 5, 5]
    assert out.steps.filter("after_compaction")["step"].to_list() == [5]


def test_a_dspy_cache_hit_in_mlflow_is_in_no_total(run):
    out = run(
        *one_run.mlflow(TURNS[:1], id="tr-2", has_total=False, seconds=0.01), *one_run.mlflow()
    )
    assert (out.totals["calls"], out.totals["context_tokens"]) == (6, 21_000)
    assert out.steps.filter("cache_hit")["cost_usd"].to_list() == [0]


def test_a_langfuse_generation_around_another_models_is_a_call_of_its_own(traces):
    (trace,) = one_run.langfuse()
    outer, inner = trace["observations"][:2]
    inner |= {"model": "gpt-4o-mini", "usageDetails": {"input": 70, "output": 5}}
    out = measured(write_jsonl(traces / "a.jsonl", [outer, inner]))
    assert sorted(out.steps["context_tokens"]) == [70, 1000]


def test_what_an_inspect_scorer_asks_is_a_thread_of_its_own(traces):
    (sample,) = one_run.inspect()
    judging = {**sample["events"][0], "span_id": "s", "timestamp": at(99)}
    sample["events"] += [
        {"event": "span_begin", "id": "s", "type": "scorer", "name": "judge"},
        judging,
    ]
    out = measured(write_jsonl(traces / "a.jsonl", [{"eval": {"task": "t"}, "samples": [sample]}]))
    assert out.steps["thread"].to_list() == ["main"] * 6 + ["judge"]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("gemini-cli", "gemini"),
        ("opencode", "assistant"),
        ("langfuse", "GENERATION"),
        ("langsmith", "llm"),
        ("inspect", "model"),
    ],
)
def test_usage_under_a_label_that_we_dont_know_is_never_dropped_silently(name, label, traces):
    text = write_jsonl(path := traces / "a.jsonl", RECORDS[name]()).read_text()
    path.write_text(text.replace(f': "{label}"', ': "NEW"', 2))
    assert "unknown_usage" in measured(path).problems["code"]


def test_a_slow_dspy_call_that_mlflows_total_lacks_was_still_paid_for(traces):
    out = measured(write_jsonl(traces / "a.jsonl", one_run.mlflow(has_total=False)))
    assert out.steps["cache_hit"].to_list() == [False] * 6


def test_a_result_that_gemini_cli_masks_leaves_the_context(traces):
    lines = one_run.gemini_cli()
    masked = {"id": "m1", "toolCalls": [{"id": "call-1", "result": "[masked]"}]}
    out = measured(
        write_jsonl(
            traces / "a.jsonl", [*lines[:10], {"$patch": {"updates": [masked]}}, *lines[10:]]
        )
    )
    assert out.messages.filter(role="tool")["left_step"].to_list() == [3, None, None, None, None]


def test_gemini_clis_own_acknowledgement_marks_a_summary_in_any_form(traces):
    lines = one_run.gemini_cli()
    summary = {"id": "s", "type": "user", "content": "So far, the pump."}
    thanks = {"id": "t", "type": "gemini", "content": "Got it. Thanks for the additional context!"}
    out = measured(write_jsonl(traces / "a.jsonl", [*lines[:10], summary, thanks, *lines[10:]]))
    assert out.steps.filter("after_compaction")["step"].to_list() == [3]


def test_the_short_call_in_which_opencode_summarises_is_no_compaction_of_its_own(run):
    (export,) = opencode(TURNS[:4])
    for message, size in zip(export["messages"][1:], (90_000, 95_000, 9_000, 12_000), strict=True):
        message["parts"][-1]["tokens"] = {"input": size, "output": 50}
    summary = export["messages"][3]
    summary["info"]["summary"] = True
    summary["parts"][:-1] = [{"type": "text", "text": "So far, the pump."}]
    out = run(export)
    assert out.column("summarises") == [False, False, True, False]
    assert out.column("after_compaction") == [False, False, False, True]


def test_mlflows_store_has_its_total_in_columns_so_quick_calls_are_paid_for(traces):
    (trace,) = one_run.mlflow(has_total=False, seconds=0.005)
    totals = {"input_tokens": 21_000, "output_tokens": 300, "total_tokens": 21_300}
    out = measured(databases.mlflow_database(traces / "mlflow.db", trace, **totals))
    assert (out.steps["cache_hit"].to_list(), out.problems.height) == ([False] * 6, 0)


def test_without_a_total_a_repeated_reply_is_a_cache_hit_and_a_quick_one_is_not(traces):
    quick = one_run.mlflow(has_total=False, seconds=0.05)
    again = one_run.mlflow(TURNS[:1], id="tr-2", has_total=False, seconds=0.3)
    out = measured(write_jsonl(traces / "a.jsonl", [*quick, *again]))
    assert sorted(out.steps["cache_hit"]) == [False] * 6 + [True]


@pytest.mark.parametrize("tier", ["priority", "flex"])
def test_langchains_keys_that_are_named_after_a_tier_set_it(traces, tier):
    (trace,) = one_run.langfuse()
    flat = {"input": 0, f"input_{tier}": 100, f"input_{tier}_cache_read": 900, "output": 0}
    flat |= {f"output_{tier}": 30, f"output_{tier}_reasoning": 20, "total": 1050}
    write_jsonl(traces / "a.jsonl", [trace["observations"][0] | {"usageDetails": flat}])
    nested = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    nested["input_token_details"] = {tier: 100, f"{tier}_cache_read": 900}
    nested["output_token_details"] = {tier: 30, f"{tier}_reasoning": 20}
    answer = {"role": "assistant", "content": "Twelve.", "usage": nested}
    write_jsonl(traces / "b.jsonl", [{"messages": [{"role": "user", "content": "Hi"}, answer]}])
    out = measured(traces)
    columns = ("context_tokens", "cache_read_tokens", "output_tokens", "service_tier")
    assert out.steps.select(columns).rows() == [(1000, 900, 50, tier)] * 2
    assert not [message for message in out.problems["message"] if "usage field" in message]
