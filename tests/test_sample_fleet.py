"""The whole pipeline against the generator's own account of what it wrote."""

import json
import random
import shutil

import jsonschema
import polars as pl
import pytest

from benchmarks.synthetic import write_fleet
from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.schema_files import load_schema
from ctxrot_pipeline.core.tables import DECLARED, declared
from tests import builders
from tests.mutations import mutated
from tests.support import FIXTURES, SAMPLES, assert_same_tables, run_fleet

CONTRACT = {
    "sessions": "session_key session_id source_file format agent model started_at success steps "
    "peak_context_tokens cost_usd onset_iteration max_repetition flagged compactions "
    "rot_score severity",
    "steps": "session_key step thread copied model context_tokens cache_read_tokens "
    "cache_write_tokens output_tokens cost_usd context_window ngram_jaccard sequence_similarity "
    "cumulative_max efficiency_ratio repeats_previous",
    "tool_calls": "session_key step tool_name output_tokens error",
    "problems": "file line pointer code severity message",
    "messages": "session_key thread role tokens characters hash call_id entered_step left_step",
    "tools": "session_key tool_name growth_share",
    "findings": "session_key kind first_step last_step wasted_tokens wasted_usd",
    "file_accesses": "session_key step path",
    "replays": "session_key policy context_tokens peak_context_tokens cost_usd",
    "thread_replays": "session_key thread policy",
    "reuses": "session_key step",
    "diagnoses": "session_key status",
    "epochs": "session_key thread epoch",
    "projects": "project continuity_index",
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return run_fleet(SAMPLES, tmp_path_factory.mktemp("out"), outcomes=SAMPLES / "outcomes.csv")


def test_every_sessions_ledger_equals_the_generators(fleet, tmp_path):
    sessions = {row["session_id"]: row for row in fleet.sessions.to_dicts()}
    failed = dict(fleet.steps.group_by("session_key").agg(pl.col("failed").sum()).rows())
    for truth in write_fleet(tmp_path):
        row = sessions[truth.session_id]
        assert row["steps"] - failed[row["session_key"]] == truth.calls, truth
        assert row["success"] == truth.success, truth
        assert truth.rotting or not row["flagged"], truth
        if truth.context_tokens is not None:
            assert row["context_tokens"] == truth.context_tokens, truth
            assert row["output_tokens"] == truth.output_tokens, truth


def test_no_session_wastes_more_than_it_was_billed(fleet):
    billed = pl.col("context_tokens") + pl.col("output_tokens")
    assert fleet.totals["wasted_usd"] == pytest.approx(fleet.findings["wasted_usd"].sum())
    assert fleet.totals["wasted_usd"] > 0
    over = (pl.col("wasted_tokens") > billed) | (pl.col("wasted_usd") > pl.col("cost_usd"))
    assert fleet.sessions.filter(over).is_empty()


def test_only_the_folder_that_says_so_is_invalid(fleet):
    doubtful = fleet.problems.filter(pl.col("severity") != "note")["file"]
    assert doubtful.len() >= 5
    assert doubtful.str.contains("invalid-on-purpose").all()


def test_the_summary_follows_its_schema_and_agrees_with_the_tables(fleet):
    jsonschema.validate(fleet.summary, load_schema("summary-2"))
    assert set(fleet.totals) == set(load_schema("summary-2")["properties"]["totals"]["properties"])
    for name in ("context_tokens", "output_tokens", "cost_usd"):
        assert fleet.totals[name] == pytest.approx(fleet.steps[name].sum())
        assert fleet.totals[name] == pytest.approx(fleet.sessions[name].sum())


def test_tables_have_the_contracts_columns(fleet):
    for name, columns in CONTRACT.items():
        assert set(columns.split()) <= set(getattr(fleet, name).columns)


def test_the_published_columns_are_the_declared_ones(fleet):
    assert {path.stem for path in (fleet.folder / "tables").iterdir()} == set(DECLARED)
    for name, table in DECLARED.items():
        expected = {**declared(table.get("extends", name)), **declared(name)}
        assert dict(getattr(fleet, name).schema) == expected, name


def test_keys_and_figures_depend_on_neither_place_nor_batching(fleet, tmp_path):
    moved = shutil.copytree(SAMPLES, tmp_path / "moved")
    again = run_fleet(
        moved, tmp_path / "out", outcomes=moved / "outcomes.csv", limits=Limits(batch_bytes=200_000)
    )
    assert_same_tables(again, fleet, ignoring=("source_file", "file", "message"))


def test_mutated_and_truncated_records_of_every_format_are_all_accounted_for(run, traces):
    call = builders.assistant("a", ("c", "t", {"k": 1}), usage={"prompt_tokens": 5})
    chat = [builders.user([{"type": "text", "text": "hi"}]), call, builders.tool_result("c", "r")]
    originals = [
        json.loads((FIXTURES / "opentraces-every-field.json").read_text()),
        builders.ctxrot_export(
            builders.step("a", (5, 1), ("t", {"kwargs": {}}, "r"), messages=chat)
        ),
        builders.native(builders.lm_call("a", prompt=chat), tools=[builders.tool_row(1, "t", {})]),
        builders.mini(builders.mini_reply("```bash\nls\n```", cost=1), builders.user("r")),
        {"task_id": 1, "trial": 0, "reward": 1.0, "traj": chat},
        {"id": "a", "agent": "b", "model": builders.MODEL, "messages": chat},
    ]
    dice, lines = random.Random(2), []
    for number, original in enumerate(originals * 500):
        line = json.dumps(mutated(original, dice, dice.randint(1, 3)))
        line = line.replace('"s1"', f'"s{number}"')
        lines.append(line[: dice.randrange(1, len(line))] if dice.random() < 0.05 else line)
    (traces / "a.jsonl").write_text("\n".join(lines))
    out = run()
    assert out.records["read"] == len(lines)
    assert out.records["accepted"] == out.sessions.height > len(lines) / 2
    assert out.problems.filter(code="reader_failure").rows() == []
    accounted = {*out.sessions["source_line"], *out.problems["line"]}
    assert accounted == set(range(1, len(lines) + 1))
