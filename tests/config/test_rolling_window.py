"""`--since 7d` counts back from each run, however it is given."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from ctxrot_pipeline import run_pipeline
from ctxrot_pipeline.checking import checked
from ctxrot_pipeline.config.resolving import resolve
from ctxrot_pipeline.flow.parameters import stored_parameters
from ctxrot_pipeline.flow.running import stated
from tests.builders import simple
from tests.support import Output, cli, write_jsonl


def test_flags_files_and_python_count_back_from_now(traces, tmp_path):
    def aged(days):
        start = (datetime.now(UTC) - timedelta(days)).isoformat()
        return {**simple(id=f"{days}"), "timestamp_start": start, "timestamp_end": start}

    write_jsonl(traces / "a.jsonl", map(aged, (20, 10, 3, 0.5)))
    (file := tmp_path / "c.toml").write_text('tokenizer = "chars"\nfilters.since = "2w"')
    out = tmp_path / "out"
    assert run_pipeline(traces, out, config_file=file).sessions.height == 3
    assert run_pipeline(traces, out, config_file=file, since=timedelta(7)).sessions.height == 2
    assert run_pipeline(traces, out, config_file=file, since="2001-01-01").sessions.height == 4
    cli("run", "-i", traces, "-o", out, "--config", file, "--since", "24h")
    assert Output(out).session["session_id"] == "0.5"


def test_a_run_settles_its_window_once_and_a_schedule_never(traces, tmp_path):
    (file := tmp_path / "c.toml").write_text("filters.since = 2001-01-01")
    config = checked(resolve({"inputs": traces, "filters.since": "7d"}, file, unused=()))
    assert config.filters.since.year > 2001
    assert checked(config).filters == config.filters

    stored = json.loads(json.dumps(stored_parameters(config)))["config"]
    filters = resolve(stated(stored), file, unused=()).filters
    assert (filters.since, filters.window) == (None, timedelta(7))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "0d"], "more than nothing"),
        (["--since", "9999999w"], "100 years at most"),
        (["--since", "7y"], "--since takes"),
        (["--since", "7d", "--until", "2001-01-01"], "later than --until"),
    ],
)
def test_a_window_that_can_hold_nothing_is_refused(options, words, traces, tmp_path):
    result = cli("run", "-i", traces, "-o", tmp_path / "out", *options)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
