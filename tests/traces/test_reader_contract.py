"""What every JSON reader must do, shown on the smallest sample of each format."""

import codecs
import gzip
import json
import random

import pytest
import zstandard
from polars.testing import assert_frame_equal

from ctxrot_pipeline.config import Limits, RunConfig
from ctxrot_pipeline.inputs.files import open_trace
from ctxrot_pipeline.inputs.json_records import read_records
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import WholeFile
from ctxrot_pipeline.traces.formats.registry import READERS
from tests.builders import simple
from tests.mutations import mutated
from tests.support import SAMPLES, measured, run_fleet, write_jsonl
from tests.traces.formats import agent_runs, one_run, test_claude_code_today, test_codex

# By format, with the name of a later variant after a space.
RECORDS = {
    **one_run.RECORDS,
    **{name.replace("-2", " 2"): made for name, made in agent_runs.RECORDS.items()},
    "codex scripts": test_codex.scripted_run,
    "claude-code totals": test_claude_code_today.equipped_with_totals,
}

FOLDERS = {
    "anthropic-messages": "messages",
    "atif": "atif",
    "claude-code": "claude-code",
    "ctxrot-native": "ctxrot-native",
    "ctxrot-opentraces": "opentraces",
    "mini-swe-agent": "mini-swe-agent",
    "openai-messages": "messages",
    "opentraces": "opentraces",
    "otel": "otel",
    "tau-bench": "tau-bench",
}
PLACES = ("source_file", "source_line", "source_pointer", "file", "line", "pointer")


def as_lines(records, **options):
    return "".join(json.dumps(each, **options) + "\n" for each in records)


SAVED_FORMS = {
    "Ünï code/A.JSONL": lambda r: codecs.BOM_UTF8 + as_lines(r, ensure_ascii=False).encode(),
    "powershell.jsonl": lambda r: as_lines(r).replace("\n", "\r\n").encode("utf-16"),
    "loose.jsonl": lambda r: ("\n" + as_lines(r).replace("\n", "\n\n \n").rstrip()).encode(),
    "old-mac.jsonl": lambda r: as_lines(r).replace("\n", "\r").encode(),
    "array.jsonl.GZ": lambda r: gzip.compress(json.dumps(r).encode()),
    "pretty.jsonl.zst": lambda r: zstandard.compress(
        as_lines(r, indent=2, sort_keys=True).encode()
    ),
}


@pytest.fixture(params=[*FOLDERS, *RECORDS])
def sample(request):
    if request.param in RECORDS:
        return request.param.split()[0], RECORDS[request.param]()
    files = (path for path in (SAMPLES / request.param).rglob("*.json*") if path.is_file())
    with open_trace(min(files, key=lambda path: path.stat().st_size)) as stream:
        values = [each.value for each in read_records(stream, "", Limits())]
    return FOLDERS[request.param], values if request.param == "claude-code" else values[-1:]


def test_every_reader_has_a_sample():
    assert {reader.format for reader in READERS} == {
        *FOLDERS.values(),
        *(name.split()[0] for name in RECORDS),
    }


def test_a_sample_gives_the_same_sound_tables_however_it_was_saved(sample, tmp_path):
    name, records = sample
    clean = run_fleet(write_jsonl(tmp_path / "clean.jsonl", records), tmp_path / "out")
    assert clean.session["format"] == name
    assert clean.records["read"] == clean.records["accepted"] == len(records)
    assert clean.column("step") == list(range(1, clean.session["steps"] + 1))
    assert clean.found("error") == clean.found("warning") == []
    assert clean.steps["context_tokens"].min() > 0
    assert set(clean.tool_calls["step"]) <= set(clean.column("step"))
    wanted = measured(tmp_path / "clean.jsonl")
    for file, save in SAVED_FORMS.items():
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(save(records))
        assert_same_rows(measured(path), wanted)


def assert_same_rows(left, right):
    for name, table in vars(left).items():
        frames = (each.drop(PLACES, strict=False) for each in (table, getattr(right, name)))
        assert_frame_equal(*frames)


def shortened(value):
    if isinstance(value, list):
        return [shortened(item) for item in value[:14]]
    return (
        {key: shortened(item) for key, item in value.items()} if isinstance(value, dict) else value
    )


def test_mutated_and_truncated_input_is_accounted_for_and_never_fails_a_reader(sample, run, traces):
    records, dice = shortened(sample[1]), random.Random(4)
    write_jsonl(traces / "whole.jsonl", [simple()])
    for number in range(150):
        text = as_lines(mutated(records, dice, dice.randint(1, 6)) or records)
        cut = dice.randrange(1, len(text)) if dice.random() < 0.15 else None
        path = traces / f"{number}.jsonl"
        path.write_text(text[:cut])
        reader = PartReader(RunConfig())
        used = sum(session.records for session in reader.sessions(WholeFile(path)))
        codes = {problem.code for problem in reader.problems}
        assert "reader_failure" not in codes, text
        if "skipped_file" not in codes and not text.startswith("["):
            assert used + reader.sessionless + reader.rejected == len(text[:cut].splitlines())
    counts = run().records
    assert counts["read"] == counts["accepted"] + counts["rejected"] + counts["duplicate"] > 100
