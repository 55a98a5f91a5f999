"""DSPy programs, and scripts that let every reply and result be traced to its question."""

import json
import re

import dspy

from examples.scripted_model import Reply

IS_OLD_DSPY = dspy.__version__.startswith("3.1")
# Before 3.5, ReAct ends with a further call that extracts the answer.
CLOSING_CALLS = 2 if IS_OLD_DSPY else 1


def lm_for(model, **options):
    options = {"cache": False, "num_retries": 0, **options}
    return dspy.LM("openai/gpt-4o-mini", "chat", api_base=model.api_base, api_key="x", **options)


def topic_of(request):
    return re.search(r"topic-\w+", json.dumps(request["messages"]))[0]


def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"FOUND {topic} " + "detail " * 50


def echo_script(request, turns=2):
    topic, turn = topic_of(request), json.dumps(request["messages"]).count("FOUND")
    is_forced = isinstance(request.get("tool_choice"), dict)
    if turn < turns and not is_forced:
        return Reply(f"Turn {turn} on {topic}.", "lookup", {"topic": topic})
    return Reply(f"Answer on {topic}.")


def react(tool=lookup, **options):
    return dspy.ReAct("question -> answer", tools=[tool], **options)


def rlm(sandbox_command, iterations=5, **options):
    def interpreter():
        return dspy.PythonInterpreter(deno_command=sandbox_command)

    if IS_OLD_DSPY:
        options.update(max_iterations=iterations, interpreter=interpreter())
    else:
        options.update(max_iters=iterations, interpreter_factory=interpreter)
    return dspy.RLM("question -> answer", **options)


class Wrapper(dspy.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, question):
        return self.body(question=question)
