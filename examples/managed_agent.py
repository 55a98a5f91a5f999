"""An agent loop on a scripted model with a small window: it overflows unless it is managed."""

import argparse
import json
import random
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from ctxrot_pipeline import ContextManager, SummaryRequest
from examples.scripted_model import Json, Reply, prompt_tokens, serve

MODEL = "gpt-4o-mini"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read_shelf",
            "parameters": {"type": "object", "properties": {"shelf": {"type": "integer"}}},
        },
    }
]


class ModelError(Exception):
    pass


def read_shelf(shelf: int) -> str:
    dice = random.Random(shelf)
    return " ".join(
        f"Crate {dice.randrange(1000)} holds {dice.randrange(90)} jars."
        for _ in range(dice.randint(20, 90))
    )


def stocktaker(limit: int | None) -> Callable[[Json], Reply]:
    """The scripted model: it asks for one shelf after another."""
    shelves = count(1)

    def answer(request: Json) -> Reply:
        if limit and prompt_tokens(request) > limit:
            return Reply(f"This model's maximum context length is {limit} tokens.", status=400)
        if "tools" not in request:
            return Reply("The shelves so far are counted and in order. " * 18)
        return Reply(
            "That shelf is counted, so on to the next.", "read_shelf", {"shelf": next(shelves)}
        )

    return answer


def complete(api_base: str, messages: list[Json], **options: object) -> Json:
    body = json.dumps({"model": MODEL, "messages": messages, **options}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{api_base}/chat/completions", body) as response:
            return dict(json.load(response))
    except urllib.error.HTTPError as error:
        raise ModelError(json.load(error)["error"]["message"]) from None


def run_agent(steps: int, limit: int | None, policy: str | None) -> Json:
    """Returns the run as a trace: its whole history, with each call's usage."""
    history: list[Json] = [
        {"role": "system", "content": "You take stock in a warehouse."},
        {"role": "user", "content": "Count the jars on every shelf."},
    ]
    trace = list(history)
    with serve(stocktaker(limit)) as server:

        def summarize(request: SummaryRequest) -> str:
            response = complete(server.api_base, request.messages, max_tokens=request.max_tokens)
            return str(response["choices"][0]["message"]["content"])

        send = partial(complete, server.api_base, tools=TOOLS)
        manager = ContextManager(policy, summarize=summarize) if policy else None
        for _ in range(steps):
            response = manager.call(send, history) if manager else send(history)
            reply = response["choices"][0]["message"]
            (call,) = reply["tool_calls"]
            output = read_shelf(**json.loads(call["function"]["arguments"]))
            result = {"role": "tool", "tool_call_id": call["id"], "content": output}
            history += [reply, result]
            trace += [{**reply, "usage": response["usage"]}, result]
    return {"id": "stocktaking", "agent": "stocktaker", "model": MODEL, "messages": trace}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", help="a policy file, such as examples/policy.toml")
    parser.add_argument("--limit", type=int, default=8000, help="the model's window; 0 for none")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--trace", type=Path, help="where to save the run")
    options = parser.parse_args()
    try:
        trace = run_agent(options.steps, options.limit, options.policy)
    except ModelError as error:
        raise SystemExit(f"The agent stopped: {error}") from None
    contexts = [
        message["usage"]["prompt_tokens"] for message in trace["messages"] if "usage" in message
    ]
    print(f"{len(contexts)} steps read {sum(contexts):,} tokens, and {max(contexts):,} at most.")
    if options.trace:
        options.trace.write_text(json.dumps(trace) + "\n")


if __name__ == "__main__":
    main()
