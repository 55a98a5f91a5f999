"""What goes through a fleet in batches gives the same, however small they are."""

import json
import shutil

from ctxrot_pipeline.config import Limits, ReplaySettings
from ctxrot_pipeline.stages.fleet import overview
from ctxrot_pipeline.stages.replay.what_if import calls, effects
from tests.stages.fleet.test_advice import LIMIT, week
from tests.support import SAMPLES, assert_same_tables, run_fleet, write_jsonl


def rounded(summary):
    figures = {name: summary[name] for name in summary.keys() - {"run_id", "created_at", "batches"}}
    return json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 9))


def test_the_advice_and_the_totals_do_not_depend_on_the_batches(traces, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, traces, dirs_exist_ok=True)
    write_jsonl(traces / "week.jsonl", week(1))
    replay = ReplaySettings(what_if=(f"{LIMIT}=60000",))
    whole = run_fleet(traces, tmp_path / "whole", replay=replay)
    monkeypatch.setattr(overview, "_STEPS_AT_ONCE", 200)
    monkeypatch.setattr(calls, "_BATCH_BYTES", 1)
    monkeypatch.setattr(effects, "_CALLS_OF_A_STACK", 1_000)
    limits = Limits(batch_bytes=300_000)
    divided = run_fleet(traces, tmp_path / "divided", replay=replay, limits=limits)
    assert divided.summary["batches"]["analyse"] > 2
    assert any(item["basis"] == "what_if" for item in whole.summary["advice"])
    assert rounded(divided.summary) == rounded(whole.summary)
    assert_same_tables(whole, divided)
