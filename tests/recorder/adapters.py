"""A scripted ReAct agent that answers in the form of whichever adapter asks."""

import json
import re
from collections import Counter

import dspy

from ctxrot_pipeline import ManagedLM
from ctxrot_pipeline.policies import notices
from examples.scripted_model import Reply, prompt_tokens

ADAPTERS = {
    "default": lambda: None,
    "chat": dspy.ChatAdapter,
    "json": dspy.JSONAdapter,
    "xml": dspy.XMLAdapter,
}
KEY = "sk-not-to-be-saved"


def shelf(number: int) -> str:
    """List a shelf."""
    return f'Shelf {number} holds "jars":\n\nRespond with care.\n\n' + "jar, " * 500


def stocktaker(**options):
    return dspy.ReAct("question -> answer", tools=[shelf], max_iters=40, **options)


def managed_lm(server, policy, summary_lm=None, **settings):
    options = {"api_base": server.api_base, "api_key": KEY, "cache": False, "num_retries": 0}
    return ManagedLM(
        "openai/gpt-4o-mini",
        "chat",
        policy=policy,
        policy_settings=settings,
        summary_lm=summary_lm,
        **options,
    )


def shelves_script(steps, limit=10**9):
    """Lists `steps` shelves, whatever the prompt still holds, and then answers."""
    done = Counter()

    def script(request):
        if prompt_tokens(request) > limit:
            return Reply(f"This model's maximum context length is {limit} tokens.", status=400)
        if notices.SUMMARY_REQUEST in json.dumps(request):
            return Reply("Shelves were listed.")
        done["calls"] += 1
        if done["calls"] <= steps:
            return written(request, "shelf", {"number": done["calls"]})
        return written(request, None, {})

    return script


def written(request, tool, arguments):
    instructions = request["messages"][0]["content"]
    outputs = instructions.partition("Your output fields are:")[2]
    call = {"name": tool or "submit", "args": arguments if tool else {"answer": "Many."}}
    known = {
        "tool_calls": {"tool_calls": [call]},
        "next_tool_name": tool or "finish",
        "next_tool_args": arguments,
    }
    if "Outputs will be a JSON object" in instructions:
        values = {n: known.get(n, "Many.") for n in re.findall(r"^\d+\. `(\w+)`", outputs, re.M)}
        # The server writes marked fields only where it finds them listed.
        request["messages"][0]["content"] = instructions.replace("fields are:", "fields are;")
        return Reply(json.dumps(values), call["name"], call["args"])
    texts = {n: v if isinstance(v, str) else json.dumps(v) for n, v in known.items()}
    return Reply("Many.", tool, arguments, fields=texts)
