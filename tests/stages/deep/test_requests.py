"""Single requests through the throttle to a scripted server, without a sandbox."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import dspy
import pytest

from ctxrot_pipeline.config import DeepSettings, ModelSettings, RunConfig
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.stages.deep import models
from ctxrot_pipeline.stages.deep.access import endpoints
from ctxrot_pipeline.stages.deep.errors import AnalysisError, StopError
from ctxrot_pipeline.stages.deep.throttle import Throttle
from ctxrot_pipeline.stages.deep.watch import Watch
from examples.scripted_model import Reply, serve
from tests.stages.deep.support import KEY, Analyst

QUOTA = "You exceeded your current quota."
AGREES = ["The sub-model agrees."]


@pytest.fixture
def gated(monkeypatch):
    monkeypatch.setattr(models, "_FIRST_BACKOFF_SECONDS", 0.01)

    def start(interfere=lambda *_: None, prices=(), **limits):
        server = servers.enter_context(serve(analyst := Analyst(interfere)))
        settings = DeepSettings(env_file=None, api_base=server.api_base, rpm=10**6, **limits)
        main, sub = endpoints(RunConfig((), deep=settings, models=dict(prices)), KEY)
        throttle, watch = Throttle(settings), Watch(settings.time_limit)
        shared = (settings, throttle, watch, Redactor(literals=[KEY]))
        return SimpleNamespace(
            main=models.ThrottledLM(main, *shared),
            sub=models.SubLM(sub, *shared),
            throttle=throttle,
            watch=watch,
            sent=analyst.texts,
        )

    with ExitStack() as servers:
        yield start


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"budget_usd": 0.05}, "budget"),
        ({"budget_tokens": 20_000}, "budget"),
        ({"tpm": 20_000}, "tpm"),
    ],
)
def test_an_oversized_sub_query_is_refused_alone_and_counted(gated, limit, message):
    run = gated(**limit)
    ask = dspy.RLM("a -> b", sub_lm=run.sub)._make_llm_tools()["llm_query_batched"]
    refused, answered = ask(["word " * 30_000, "Short?"])
    assert (refused.startswith("[ERROR]"), message in refused) == (True, True)
    assert [answered] == AGREES == run.main("And now?")
    assert (run.throttle.stopped, run.watch.failed_requests, len(run.sent)) == (None, 1, 2)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(f"{QUOTA} Please retry later.", status=429, headers={"Retry-After": "0"}),
        Reply(f"{QUOTA}\nPlease retry in 20ms.", status=429),
    ],
)
def test_a_quota_with_a_wait_is_retried_and_is_spent_only_if_it_lasts(gated, reply):
    assert gated(lambda number, _: number == 1 and reply).main("Well?") == AGREES
    lasting = gated(lambda *_: reply, retries=2)
    with pytest.raises(StopError, match=f"is spent. The error was: {QUOTA}"):
        lasting.main("Well?")
    assert len(lasting.sent) == 3


def test_a_403_fails_one_request_unless_it_is_about_the_key(gated):
    run = gated(lambda number, _: number == 1 and Reply("The input was flagged.", status=403))
    with pytest.raises(AnalysisError, match="failed: The input was flagged"):
        run.main("Well?")
    assert run.main("And this?") == AGREES
    revoked = gated(lambda *_: Reply(f"The API key {KEY} is revoked.", status=403))
    with pytest.raises(StopError):
        revoked.main("Well?")
    assert "refused. The error was: The API key [REDACTED] is revoked." in revoked.throttle.stopped


def test_a_request_that_hangs_is_tried_again_within_the_time_limit(gated):
    over = threading.Event()

    def hang_once(number, _):
        if number == 1:
            over.wait(30)

    run = gated(hang_once, time_limit=4.5)
    try:
        with run.watch.running(lambda: None):
            assert run.main("Well?") == AGREES
    finally:
        over.set()
    assert (len(run.sent), run.watch.reason, run.watch.cost_is_bound) == (2, None, True)


@pytest.mark.parametrize(
    ("usage", "written", "is_bound"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 7}, 7, False),
        ({"prompt_tokens": 10, "total_tokens": 17}, 7, False),
        ({"prompt_tokens": 10}, 8_000, True),
    ],
)
def test_output_that_the_server_did_not_count_is_billed_at_its_worst(
    gated, usage, written, is_bound
):
    run = gated(lambda *_: Reply("Yes.", usage=usage))
    run.main("Well?")
    usd = pytest.approx((10 * 2.5 + written * 15) / 1e6)
    assert (run.watch.cost_usd, run.watch.cost_is_bound) == (usd, is_bound)
    assert (run.throttle.spent_usd, run.throttle.doubtful_usd) == (
        (0, usd) if is_bound else (usd, 0)
    )


def test_the_budget_counts_the_premium_on_cache_writes(gated):
    details = {"cached_tokens": 1000, "cache_write_tokens": 3000}
    usage = {"prompt_tokens": 5000, "completion_tokens": 10, "prompt_tokens_details": details}
    prices = {"*": ModelSettings(input=4, output=20, cache_read=0.4, cache_write=5)}
    run = gated(lambda *_: Reply("So.", usage=usage), prices)
    run.main("x" * 5000)
    assert run.throttle.spent_usd == pytest.approx((4000 + 400 + 15_000 + 200) / 1e6)
    # Before it is sent, a request is held at the price of writing all of it.
    ticket = run.throttle.admit(run.main._endpoint, 900, lambda: None)
    assert ticket.usd == pytest.approx((ticket.read * 5 + ticket.max_tokens * 20) / 1e6)
