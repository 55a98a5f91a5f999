import re

import pytest

from ctxrot_pipeline import UsageError, run_deep_analysis
from ctxrot_pipeline.config import Redaction, RunConfig, Thresholds
from ctxrot_pipeline.config.resolving import changed_values, resolve
from tests.builders import looping, simple
from tests.support import ROOT, Output, cli, write_jsonl


def test_a_whole_run_comes_from_the_file_and_flags_override_it(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [simple("a"), simple("b", agent="other")])
    (config := tmp_path / "ctxrot.toml").write_text(
        'input = "traces"\noutput = "out"\ntokenizer = "chars"\nreport = {csv = true}\n'
        'filters = {since = 2026-03-02, agents = "tester"}\ngate = {fail_if = ["sessions<2"]}\n'
    )
    assert cli("run", "--config", config).exit_code == 1
    assert Output(tmp_path / "out").session["session_id"] == "a"
    assert (tmp_path / "out" / "tables" / "steps.csv").exists()
    flags = ["--agent", "other", "--no-csv", "--fail-if", "sessions>2", "-o", tmp_path / "other"]
    result = cli("run", "--config", config, "--quiet", *flags)
    assert (result.exit_code, result.output) == (0, "")
    assert Output(tmp_path / "other").session["session_id"] == "b"
    assert not (tmp_path / "other" / "tables" / "steps.csv").exists()


def test_what_a_config_changes_overrides_the_file(tmp_path):
    (path := tmp_path / "c.toml").write_text(
        "thresholds = {loop_repeats = 9, longest_cycle = 2}\n"
        'redaction = {patterns = ["one"]}\ndeep = {env_file = "keys.env"}\n'
    )
    own = RunConfig(
        (), thresholds=Thresholds(loop_repeats=4), redaction=Redaction(patterns=("two",))
    )
    config = resolve(changed_values(own), path)
    assert (config.thresholds.loop_repeats, config.thresholds.longest_cycle) == (4, 2)
    assert config.redaction.patterns == ("one", "two")
    assert config.deep.env_file == tmp_path / "keys.env"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('workers = "two"', "workers must be a whole number from 1 to 1,024, not 'two'"),
        ("[gate]\nfailif = []", "gate has an unknown key 'failif' (did you mean fail_if?)"),
        ('[filters]\nsince = "soon"', "filters.since takes a date"),
        ('timezone = "Mars/Olympus"', "Mars/Olympus"),
        ("\n\ninput = ", "line 3"),
    ],
)
def test_a_mistake_names_the_file_and_the_setting(text, words, tmp_path):
    (path := tmp_path / "c.toml").write_text(text + "\n")
    result = cli("run", "--config", path)
    assert result.exit_code == 2
    assert str(path) in result.stderr
    assert words in result.stderr


def test_the_documented_example_loads(tmp_path):
    example = re.search(
        r"```toml\n(.*?)```", (ROOT / "docs" / "settings.md").read_text(), re.DOTALL
    )
    (path := tmp_path / "c.toml").write_text(example[1])
    config = resolve({}, path, unused=())
    assert (config.inputs[0], config.schedule.cron) == (tmp_path / "traces", "0 6 * * *")


def test_one_sessions_commands_follow_the_file_and_their_flags(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [looping("stuck")])
    (path := tmp_path / "c.toml").write_text(
        'tokenizer = "missing.json"\nthresholds = {repetition = 1}\nreplay = {enabled = false}\n'
    )
    options = ["-i", traces, "--config", path, "--tokenizer", "chars"]
    assert " repeats" in cli("analyze", "--full", "-i", traces, "--tokenizer", "chars").stdout
    assert " repeats" not in cli("analyze", "--full", *options).stdout
    assert "mask-batched" in cli("replay", *options, "-o", tmp_path / "out").stdout


def test_a_deep_analysis_from_python_keeps_the_files_model_and_budget(tmp_path, monkeypatch):
    def stop(config, caller):
        raise UsageError(f"{config.deep.model} {config.deep.budget_usd} {config.deep.max_iters}")

    monkeypatch.setattr("ctxrot_pipeline.api.require_ready", stop)
    (path := tmp_path / "c.toml").write_text(
        '[deep]\nmodel = "ollama/x"\nbudget_usd = 0.5\nmax_iters = 3'
    )
    with pytest.raises(UsageError, match=r"ollama/x 0\.5 7"):
        run_deep_analysis(None, "s1", max_iterations=7, config_file=path)
