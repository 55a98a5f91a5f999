"""A real ReAct agent under a policy, on each version of DSPy."""

import asyncio
import json
from itertools import count

import dspy
import pytest

from ctxrot_pipeline import ManagedLM
from ctxrot_pipeline.policies import notices
from examples.scripted_model import Reply, prompt_tokens, serve

STEPS, LIMIT = 14, 4000


def shelf(number: int) -> str:
    """List a shelf."""
    return f"Shelf {number}: " + "jar, " * 300


def run_react(policy, settings, is_async=False):
    numbers = count(1)

    def script(request):
        if prompt_tokens(request) > LIMIT:
            return Reply("This model's maximum context length is 4000 tokens.", status=400)
        if notices.SUMMARY_REQUEST in json.dumps(request):
            return Reply("Shelves were listed.")
        number = next(numbers)
        return Reply("Next.", "shelf", {"number": number}) if number <= STEPS else Reply("Many.")

    with serve(script) as server:
        options = {"api_base": server.api_base, "api_key": "none", "cache": False, "num_retries": 0}
        lm = ManagedLM(
            "openai/gpt-4o-mini", "chat", policy=policy, policy_settings=settings, **options
        )
        agent = dspy.ReAct("question -> answer", tools=[shelf], max_iters=STEPS + 2)
        with dspy.context(lm=lm.copy()):
            question = "How many jars?"
            result = (
                asyncio.run(agent.acall(question=question))
                if is_async
                else agent(question=question)
            )
    assert result.answer == "Many."
    return [json.dumps(request["messages"]) for request, _ in server.log]


@pytest.mark.parametrize("is_async", [False, True])
def test_masking(is_async):
    prompt = run_react("mask", {"keep": 2}, is_async)[STEPS]
    assert (prompt.count(notices.CLEARED), "Shelf 13:" in prompt, "How many" in prompt) == (
        12,
        True,
        True,
    )


def test_summaries_come_from_the_model_itself_and_are_made_once():
    settings = {"context_window": 3400, "output_reserved": 400, "keep_recent": 3}
    prompts = run_react("digitorn-summarize", settings | {"auto_cooldown_seconds": 0})
    assert 2 <= sum(notices.SUMMARY_REQUEST in prompt for prompt in prompts) <= STEPS / 2
    assert any(
        "Shelves were listed." in p and "Shelf 14:" in p and "How many" in p for p in prompts
    )


def test_an_overflow_is_compacted_and_retried():
    assert any(notices.DROPPED in prompt for prompt in run_react("cap-outputs", {}))
