"""Every way of giving a setting has the same checks, and the same order of precedence."""

import json

import pytest

from ctxrot_pipeline import UsageError, run_deep_analysis, run_pipeline
from ctxrot_pipeline.config.resolving import resolve
from ctxrot_pipeline.flow.running import stated
from tests.builders import looping
from tests.support import FIXTURES, cli, write_jsonl


@pytest.mark.parametrize(
    ("text", "given", "budget"),
    [
        ("budget_usd = 500", {"budget_usd": 5}, 5),
        ("budget_usd = 500", {"budget_usd": None}, None),
        ("budget_usd = 500", {}, 500),
        ("", {}, 5),
    ],
)
def test_an_argument_beats_the_file_even_at_its_default(text, given, budget, tmp_path, monkeypatch):
    def stop(config, consent):
        raise LookupError(config.deep.budget_usd)

    monkeypatch.setattr("ctxrot_pipeline.api.require_ready", stop)
    (path := tmp_path / "c.toml").write_text(f"[deep]\n{text}")
    with pytest.raises(LookupError) as stopped:
        run_deep_analysis(None, "s1", config_file=path, **given)
    assert stopped.value.args == (budget,)


def test_deep_analysis_can_be_switched_off(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [looping("stuck")])
    result = run_pipeline(traces, tmp_path / "out", tokenizer="chars", deep={"enabled": False})
    assert (result.summary.totals.flagged, result.summary.deep) == (1, None)


@pytest.mark.parametrize(
    ("name", "value"), [("context_window", -5), ("workers", 0), ("workers", 2000)]
)
def test_python_flags_files_and_the_flow_refuse_the_same(name, value, traces, tmp_path):
    words = "must be a whole number from 1"
    (path := tmp_path / "c.toml").write_text(f"{name} = {value}")
    for attempt in (
        lambda: run_pipeline(traces, tmp_path / "out", **{name: value}),
        lambda: run_pipeline(traces, tmp_path / "out", config_file=path),
        lambda: resolve(stated({name: value})),
    ):
        with pytest.raises(UsageError, match=f"{name} {words}"):
            attempt()
    result = cli("run", "-i", traces, f"--{name.replace('_', '-')}", value)
    assert (result.exit_code, words in result.stderr) == (2, True)


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), -1])
def test_an_amount_is_a_finite_number(amount, traces, tmp_path):
    with pytest.raises(UsageError, match="must be a number from 0"):
        run_pipeline(traces, tmp_path / "out", weekly_budget=amount)


def test_a_deployment_that_the_first_release_stored_still_runs_as_it_did(tmp_path):
    stored = json.loads((FIXTURES / "deployment-parameters-1.json").read_text())
    (path := tmp_path / "c.toml").write_text("workers = 7\nthresholds = {loop_repeats = 9}")
    config = resolve(stated(stored["config"]), path, unused=())
    assert (config.workers, config.thresholds.loop_repeats) == (3, 9)
    assert (config.filters.since.year, config.replay.policies[0].label) == (2026, "mask")
