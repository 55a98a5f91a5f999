"""The generator of synthetic traces, and the sample fleet that it wrote."""

import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import zstandard
from opentraces_schema import TraceRecord
from pydantic import ValidationError

from benchmarks.synthetic import DEFAULT_SEED, DEFAULT_SESSIONS, write_fleet
from benchmarks.synthetic.roster import LESSON, ROSTER, assign
from benchmarks.synthetic.simulation import simulate

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_traces"
SMALL = len(ROSTER)  # The smallest fleet with every format.


def content(path):
    """What a file holds, whichever version of zlib, zstd or SQLite wrote it."""
    if path.suffix == ".db":
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as store:
            tables = ("sessions", "lm_calls", "tool_calls")
            return [
                store.execute(f"SELECT * FROM {name} ORDER BY id").fetchall() for name in tables
            ]
    opener = {".gz": gzip.open, ".zst": zstandard.open}.get(path.suffix, open)
    with opener(path, "rb") as file:
        return file.read()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "README.md")
    return {path.relative_to(folder): content(path) for path in files}


def json_lines(path):
    return [json.loads(line) for line in content(path).splitlines()]


def ledger(truths, folder):
    return {
        truth.session_id: (truth.calls, truth.context_tokens, truth.output_tokens)
        for truth in truths
        if truth.folder == folder
    }


def anthropic_counts(usage):
    context = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
    return context, usage["output_tokens"]


def claude_code_calls(folder):
    for path in folder.rglob("*.jsonl"):
        replies = [line for line in json_lines(path) if line["type"] == "assistant"]
        for last in {line["message"]["id"]: line for line in replies}.values():
            yield last["sessionId"], *anthropic_counts(last["message"]["usage"])


def anthropic_calls(folder):
    for record in json_lines(folder / "conversations.jsonl"):
        for message in record["messages"]:
            if message["role"] == "assistant":
                yield record["session_id"], *anthropic_counts(message["usage"])


def atif_calls(folder):
    for path in folder.glob("*/trajectory.json"):
        trajectory = json.loads(content(path))
        for used in (step["metrics"] for step in trajectory["steps"] if step["source"] == "agent"):
            yield trajectory["session_id"], used["prompt_tokens"], used["completion_tokens"]


def otel_calls(folder):
    for path in folder.iterdir():
        for span in json.loads(content(path))["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            values = {pair["key"]: pair["value"].popitem()[1] for pair in span["attributes"]}
            if values["gen_ai.operation.name"] == "chat":
                used = (int(values[f"gen_ai.usage.{way}_tokens"]) for way in ("input", "output"))
                yield values["gen_ai.conversation.id"], *used


def trigrams(text):
    words = text.lower().split()
    return set(zip(words, words[1:], words[2:], strict=False))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    return folder, write_fleet(folder)


def test_the_seed_decides_the_fleet(tmp_path):
    first = write_fleet(tmp_path / "first", sessions=SMALL, seed=5)
    assert write_fleet(tmp_path / "again", sessions=SMALL, seed=5) == first
    assert write_fleet(tmp_path / "other", sessions=SMALL, seed=6) != first
    assert contents(tmp_path / "again") == contents(tmp_path / "first")


def test_the_samples_are_what_the_generator_writes(fleet):
    committed, generated = contents(SAMPLES), contents(fleet[0])
    stale = [name for name in committed | generated if committed.get(name) != generated.get(name)]
    assert not stale, "run: python -m benchmarks.synthetic --output sample_traces"


def test_the_samples_are_under_3_mb():
    assert sum(path.stat().st_size for path in SAMPLES.rglob("*") if path.is_file()) < 3_000_000


def test_opentraces_records_pass_the_reference_model_and_match_the_truth(fleet):
    records = [
        TraceRecord.model_validate_json(line, strict=True)
        for path in (SAMPLES / "opentraces").iterdir()
        for line in content(path).splitlines()
    ]
    found = {}
    for record in sorted(records, key=lambda record: record.generation_index):
        assert record.metrics.total_steps == len(record.steps)
        used = [step.token_usage for step in record.steps if step.role == "agent"]
        context = sum(u.input_tokens + u.cache_read_tokens + u.cache_write_tokens for u in used)
        found[record.session_id] = (len(used), context, sum(u.output_tokens for u in used))
    assert len(records) == len(found) + 1
    assert found == ledger(fleet[1], "opentraces")


@pytest.mark.parametrize(
    ("folder", "calls"),
    [
        ("claude-code", claude_code_calls),
        ("anthropic-messages", anthropic_calls),
        ("atif", atif_calls),
        ("otel", otel_calls),
    ],
)
def test_the_calls_in_the_files_match_the_truth(fleet, folder, calls):
    found = {}
    for session_id, context, output in calls(fleet[0] / folder):
        before = found.get(session_id, (0, 0, 0))
        found[session_id] = (before[0] + 1, before[1] + context, before[2] + output)
    assert found
    assert found == ledger(fleet[1], folder)


def test_a_claude_code_sub_agent_is_linked_to_its_parent(fleet):
    (path,) = (fleet[0] / "claude-code").glob("*/*/subagents/agent-*.jsonl")
    session, agent_id = path.parent.parent, path.stem.removeprefix("agent-")
    snapshot, *main = json_lines(session.with_suffix(".jsonl"))
    helper = json_lines(path)
    assert snapshot["type"] == "file-history-snapshot"
    reports = [line["toolUseResult"] for line in main if "toolUseResult" in line]
    assert [report["agentId"] for report in reports] == [agent_id]
    assert {(line["isSidechain"], line["agentId"]) for line in helper} == {(True, agent_id)}
    for lines in (main, helper):
        assert {line["sessionId"] for line in lines} == {session.name}
        uuids = [line["uuid"] for line in lines]
        assert [line["parentUuid"] for line in lines] == [None, *uuids[:-1]]


def test_the_store_matches_the_truth_without_its_failed_call(fleet):
    with closing(sqlite3.connect(fleet[0] / "ctxrot-store" / "ctxrot.db")) as store:
        failed = store.execute("SELECT id FROM lm_calls WHERE error IS NOT NULL").fetchall()
        found = store.execute(
            "SELECT session_id, count(*), sum(prompt_tokens), sum(completion_tokens) "
            "FROM lm_calls WHERE error IS NULL GROUP BY session_id"
        ).fetchall()
    assert len(failed) == 1
    assert {row[0]: row[1:] for row in found} == ledger(fleet[1], "ctxrot-store")


def test_only_the_first_record_of_the_invalid_file_is_valid():
    good, *bad = content(SAMPLES / "invalid-on-purpose" / "faulty-records.jsonl").splitlines()
    TraceRecord.model_validate_json(good, strict=True)
    assert len(bad) == 5
    for line in bad:
        with pytest.raises(ValidationError):
            TraceRecord.model_validate_json(line, strict=True)


def test_healthy_sessions_do_not_repeat_themselves():
    for destination, plans in assign(DEFAULT_SESSIONS).items():
        for number, plan in plans:
            if plan.behaviour.name != "healthy":
                continue
            turns = simulate(plan, destination, number, DEFAULT_SEED).script.turns
            calls = [
                json.dumps([turn.action.tool, turn.action.arguments, turn.action.command])
                if turn.action
                else ""
                for turn in turns
            ]
            made = [call for call in calls if call]
            assert len(set(made)) == len(made)
            replies = [trigrams(f"{t.text} {call}") for t, call in zip(turns, calls, strict=True)]
            assert all(len(a & b) / len(a | b) < 0.2 for a, b in pairwise(replies))


def test_most_sessions_are_healthy_and_rotting_ones_fail_more_often(fleet):
    def failure_rate(truths):
        return sum(truth.success is False for truth in truths) / len(truths)

    rotting = [truth for truth in fleet[1] if truth.rotting]
    healthy = [truth for truth in fleet[1] if not truth.rotting]
    # The lesson's short sessions are all healthy, and come on top of the mix.
    extra = len(LESSON.plans)
    assert 0.65 <= (len(healthy) - extra) / (len(fleet[1]) - extra) <= 0.70
    assert 0 < failure_rate(healthy) < failure_rate(rotting) < 1


def test_a_larger_fleet_keeps_ids_unique(tmp_path):
    truths = write_fleet(tmp_path, sessions=DEFAULT_SESSIONS + 15)
    assert len({truth.session_id for truth in truths}) == DEFAULT_SESSIONS + 15


def test_a_small_fleet_from_the_command_line_has_every_folder(tmp_path):
    command = ["-m", "benchmarks.synthetic", "--output", str(tmp_path), "--sessions", str(SMALL)]
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    expected = {path.name for path in SAMPLES.iterdir()} - {"README.md"}
    assert {path.name for path in tmp_path.iterdir()} == expected
