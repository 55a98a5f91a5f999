"""What a release wrote, and the settings that it took, still open."""

import json
import shutil

import jsonschema
import pytest

from ctxrot_pipeline.config import GateSettings
from ctxrot_pipeline.config.resolving import resolve
from ctxrot_pipeline.core.schema_files import load_schema
from ctxrot_pipeline.stages.compare.history import earlier_runs
from tests.builders import agents_run
from tests.support import FIXTURES, cli

# The summary, history and sessions of a run on three Codex sessions and one of another agent.
OUTPUT_1 = FIXTURES / "output-1"


@pytest.mark.parametrize("name", ["summary-1.json", "output-1/summary.json", "summary-2.json"])
def test_a_stored_summary_follows_the_schema_of_its_version(name):
    summary = json.loads((FIXTURES / name).read_text())
    jsonschema.validate(summary, load_schema(f"summary-{summary['format_version']}"))


def test_a_run_into_an_old_output_folder_keeps_its_history_and_advice(run, tmp_path):
    old = json.loads((OUTPUT_1 / "summary.json").read_text())
    assert old["replay"]["advice"]
    shutil.copytree(OUTPUT_1, tmp_path / "out")
    out = run(agents_run("codex", 10))
    assert (out.summary["format_version"], out.summary["comparison"]["sessions_before"]) == (2, 4)
    (earliest,) = (each for each in earlier_runs(out.folder) if each.totals.sessions == 4)
    assert [(each.setting, each.saved_usd, each.snippet) for each in earliest.advice] == [
        (each["setting"], each["saved_usd"], each["snippet"]) for each in old["advice"]
    ]


def test_an_old_output_folder_serves_as_a_baseline(run):
    out = run(agents_run("codex", 10), gate=GateSettings(baseline=OUTPUT_1))
    comparison = out.summary["comparison"]
    assert (comparison["against"], comparison["sessions_before"]) == ("baseline", 4)
    assert cli("compare", OUTPUT_1, out.folder).exit_code == 0


def test_a_config_file_may_state_a_setting_that_is_gone(tmp_path):
    path = tmp_path / "ctxrot.toml"
    path.write_text("[thresholds]\nfull_context_tokens = 100000\nflagged_polls = 7")
    assert resolve({}, path).thresholds.flagged_polls == 7
