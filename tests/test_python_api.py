import multiprocessing
import subprocess
import sys
from datetime import date

import pytest

import ctxrot_pipeline
from ctxrot_pipeline import CtxRotStore, UsageError, analyze_session, run_pipeline
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.pipeline import pipeline
from tests.builders import MODEL, STARTED, lm_call, native, simple, tool_row, user, write_store
from tests.support import SAMPLES, batched_fleet, write_jsonl


@pytest.fixture
def store(tmp_path):
    prompt = [user("Why?")]
    first = lm_call("a b c d", 400, 30, prompt, cost=0.5, cache_read_tokens=100, duration_ms=7)
    calls = first, lm_call("a b c e", 600, 20, prompt, cost=0.25), {**first, "error": "HTTP 400"}
    tools = [tool_row(seq, "ls", {}, "ok", output_tokens_est=10 * seq) for seq in (1, 2)]
    later = native(id="later", state=None)
    later["session"]["started_at"] = "2026-03-03T23:00:00+00:00"
    path = write_store(tmp_path / "ctxrot.db", later, native(*calls, tools=tools, state="errored"))
    with CtxRotStore(path, read_only=True) as opened:
        yield opened


def test_sessions_are_listed_by_time(store):
    assert store.get_latest_session_id() == "later"
    assert store.get_session_ids() == store.get_session_ids(until="2026-03-03") == ["s1", "later"]
    assert store.get_session_ids(since="2026-03-03") == ["later"]
    assert store.get_session_ids(terminal_state="errored") == ["s1"]
    assert store.get_session("nope") is None


def test_getters_have_ctxrots_keys_without_its_copies_in_failed_calls(store):
    assert store.get_session_summary("s1") == {
        "total_calls": 3,
        "total_prompt": 1000,
        "total_completion": 50,
        "total_cache_read": 100,
        "cache_hit_pct": 10.0,
        "total_cost": 0.75,
        "total_duration_ms": 14,
        "max_prompt_tokens": 600,
    }
    assert store.get_growth_data("s1")[2] == {
        "seq": 3,
        **dict.fromkeys(["prompt_tokens", "completion_tokens"], 0),
        **dict.fromkeys(["cache_read_tokens", "cache_write_tokens"], 0),
        "cost": None,
        "model": MODEL,
    }
    assert store.get_tool_impact("s1") == [{"tool_name": "ls", "call_count": 2, "avg_tokens": 15}]
    assert [c["completion"] for c in store.get_lm_call_content("s1")] == [
        "a b c d",
        "a b c e",
        None,
    ]
    assert store.get_tool_call_content("s1")[0] == {
        "tool_call_id": "tool-1",
        "input_json": '{"kwargs": {}}',
        "output_text": "ok",
        "output_char_count": None,
    }


def test_analyze_session_has_ctxrots_keys_and_rounding(tmp_path):
    calls = lm_call("a b c d", 300, 100), lm_call("a b c e", 600, 20)
    store = CtxRotStore(write_store(tmp_path / "a.db", native(*calls)))
    assert analyze_session(store, "s1") == {
        "has_content": True,
        "repetition": [
            {"seq": 1, "ngram_jaccard": 0.0, "sequence_similarity": 0.0, "cumulative_max": 0.0},
            {
                "seq": 2,
                "ngram_jaccard": 0.333,
                "sequence_similarity": 0.857,
                "cumulative_max": 0.333,
            },
        ],
        "efficiency": [
            {"seq": 1, "prompt_tokens": 300, "completion_tokens": 100, "efficiency_ratio": 0.3333},
            {"seq": 2, "prompt_tokens": 600, "completion_tokens": 20, "efficiency_ratio": 0.0333},
        ],
        "summary": {
            "repetition_detected": False,
            "onset_iteration": None,
            "max_repetition": 0.333,
            "terminal_state": "completed",
            "initial_efficiency": 0.3333,
            "final_efficiency": 0.0333,
        },
        "session": {
            "id": "s1",
            "started_at": STARTED,
            "ended_at": None,
            "model": MODEL,
            "mode": "react",
            "terminal_state": "completed",
        },
    }


def test_mistakes_raise_a_usage_error_and_change_nothing(store, tmp_path):
    before = store.path.read_bytes()
    for mistake in (
        store.truncate_all,
        lambda: analyze_session(store, "nope"),
        lambda: store.get_session_ids(since="soon"),
        lambda: CtxRotStore(tmp_path / "gone.db", read_only=True),
        lambda: CtxRotStore(SAMPLES / "README.md", read_only=True),
        lambda: run_pipeline([]),
    ):
        with pytest.raises(UsageError):
            mistake()
    assert store.path.read_bytes() == before


def test_run_pipeline_hands_out_frames(store, tmp_path):
    result = run_pipeline(
        str(store.path), tmp_path / "out", until=date(2026, 3, 2), agents="react", tokenizer="chars"
    )
    assert result.steps["context_tokens"].to_list() == [400, 600, None]
    assert result.summary.totals.sessions == result.sessions.height == 1
    assert (result.output / "report.html").exists()


def test_names_are_loaded_lazily():
    program = (
        "import sys, ctxrot_pipeline; assert 'dspy' not in sys.modules\n"
        "from ctxrot_pipeline import CtxRotCallback, CtxRotStore\n"
        "print({'polars', 'prefect'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    assert all(getattr(ctxrot_pipeline, name) for name in ctxrot_pipeline.__all__)
    assert not hasattr(ctxrot_pipeline, "nothing")


def _sessions_in(traces, output, config_file):
    result = run_pipeline(traces, output, tokenizer="chars", config_file=config_file, workers=2)
    return result.summary.batches.read, result.sessions.height


def test_it_runs_in_a_worker_of_the_callers_own_pool(traces, tmp_path):
    config_file = batched_fleet(traces, batches=3)[3]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(_sessions_in, (traces, tmp_path / "out", config_file)) == (3, 120)


def test_the_pipeline_runs_on_an_executor_of_the_callers_own(traces, tmp_path):
    class InTurn:
        def run(self, stage, job):
            return job()

        def run_all(self, stage, jobs):
            return [job() for job in jobs]

    write_jsonl(traces / "a.jsonl", [simple()])
    result = pipeline(RunConfig((traces,), tmp_path / "out", tokenizer="chars"), InTurn())
    assert result.summary.totals.sessions == 1
