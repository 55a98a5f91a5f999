"""Models that the price list lacks, or has only from their maker, and the age of that list."""

import tomllib
from datetime import date, timedelta

import pytest

from ctxrot_pipeline.cli import readiness
from ctxrot_pipeline.config import ModelSettings, RunConfig
from ctxrot_pipeline.llm import catalog
from tests.stages.analyse.test_accounting import call, chat
from tests.traces.formats.one_run import TURNS, opencode

pytestmark = pytest.mark.figures_only

RESOLD = "github-copilot/claude-opus-4.1"


def costs(out):
    return out.steps.select("cost_usd", "cost_source").rows()


@pytest.mark.parametrize(
    ("model", "cost", "source"),
    [
        (RESOLD, 1.5, "estimated"),
        ("github_copilot/gpt-4o", 0.25, "estimated"),
        ("grok/grok-4", 0.3, "estimated"),
        ("a-gateway/anthropic/claude-sonnet-4-5-20250929", 0.3, "estimated"),
        ("openrouter/anthropic/claude-sonnet-4.5", 0.3, "computed"),
        ("a-gateway/claude-sonnet-4-5-distilled", None, "unpriced"),
        ("a-gateway/openai/gpt-oss-120b", None, "unpriced"),
        ("a-gateway/ollama/deepseek-r1", None, "unpriced"),
        ("sglang/deepseek-r1", None, "unpriced"),
    ],
)
def test_only_the_makers_own_model_gets_its_price_behind_a_reseller(run, model, cost, source):
    out = run(chat(call(model, input_tokens=100_000)))
    assert costs(out) == [(pytest.approx(cost), source)]


def test_the_agents_own_figure_and_the_config_file_beat_the_makers_price(run):
    (export,) = opencode(TURNS[:1])
    export["messages"][1]["info"] |= {"modelID": "claude-opus-4.1", "providerID": "github-copilot"}
    assert costs(run(export))[0][1] == "estimated"
    export["messages"][1]["parts"][-1]["cost"] = 0.04
    assert costs(run(export)) == [(0.04, "recorded")]
    own = {RESOLD: ModelSettings(input=1, output=1)}
    assert (0.1, "computed") in costs(run(chat(call(RESOLD, input_tokens=100_000)), models=own))


@pytest.mark.whole_run
def test_the_report_names_each_model_with_lines_that_price_it(run):
    odd = 'acme/"x" <b>1</b>'
    replies = [call(model, input_tokens=100_000) for model in (RESOLD, odd, odd)]
    report = run(chat(*replies)).markdown
    assert all(words in report for words in ("At least $1.50", "partly estimated"))
    assert "for lack of the reseller's: github-copilot/claude-opus-4.1." in report
    assert "2 calls without a price" in report
    lines = report[report.index('[models."acme') :].splitlines()[:6]
    pasted = tomllib.loads("\n".join(lines).replace("PRICE", "2"))
    models = {name: ModelSettings(**rates) for name, rates in pasted["models"].items()}
    assert run(chat(*replies), models=models).totals["cost_usd"] == pytest.approx(1.9)


def test_the_lists_age_ignores_prices_that_were_announced_in_advance():
    assert catalog.latest_entry(date(2026, 12, 5)) == date(2026, 12, 4)
    assert catalog.latest_entry(date(2026, 12, 1)) == date(2026, 11, 19)


@pytest.mark.parametrize(("days", "is_ready"), [(10, True), (90, False)])
def test_doctor_asks_for_an_upgrade_of_an_old_list(monkeypatch, days, is_ready):
    monkeypatch.setattr(catalog, "latest_entry", lambda today: today - timedelta(days))
    check = next(readiness.checks(RunConfig(())))
    assert (check.is_ready, "--upgrade" in check.detail) == (is_ready, not is_ready)
    assert f"about {days} days old" in check.detail
