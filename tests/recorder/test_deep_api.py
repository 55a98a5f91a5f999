"""`run_deep_analysis` with the real RLM and sandbox, on each version of DSPy."""

import pytest

from ctxrot_pipeline import AnalysisError, CtxRotStore, run_deep_analysis
from examples.scripted_model import Reply, serve
from tests.builders import write_store
from tests.stages.deep.support import KEY, SECRET, Analyst, code, looping


@pytest.fixture
def analyse(tmp_path):
    store = CtxRotStore(write_store(tmp_path / "ctxrot.db", looping()), read_only=True)

    def run(analyst, **options):
        with serve(analyst) as server:
            access = {"api_key": KEY, "api_base": server.api_base, "output": tmp_path / "out"}
            return run_deep_analysis(store, "s1", rpm=6000, **access, **options)

    return run


def test_one_session_under_ctxrots_keys_after_a_wait_that_the_server_asked_for(analyse):
    busy = Reply("Slow down.", status=429, headers={"Retry-After": "2"})
    analyst = Analyst(lambda number, _: number == 1 and busy)
    result = analyse(analyst)
    assert (result["session_id"], result["missing_sections"], len(result["trajectory"])) == (
        "s1",
        [],
        2,
    )
    assert (result["severity"], result["onset"], result["unverified_quotes"]) == ("severe", 2, [])
    looked = result["trajectory"][0]["output"]
    for part in (
        "LOOKED session_id s1;",
        "Finding 1: loop, steps",
        "6.1 result: nothing new",
        "nothing new under [REDACTED]",
        '"ngram_jaccard": 0.333',
        "sub-model agrees",
    ):
        assert part in looked
    assert analyst.times[1] - analyst.times[0] >= 2
    assert ['"model": "gpt-5.4-mini"' in text for text in analyst.texts] == [
        False,
        False,
        True,
        False,
    ]
    assert SECRET not in "".join(analyst.texts)
    assert analyse(analyst)["saved"]
    assert len(analyst.texts) == 4


def test_an_endless_loop_ends_at_the_time_limit(analyse):
    with pytest.raises(AnalysisError, match="time limit of 8 seconds"):
        analyse(Analyst(lambda *_: code("while True: pass")), time_limit=8)
