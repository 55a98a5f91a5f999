"""Run ReAct sessions under one recorder, and print the milliseconds in its hooks per LM call."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from examples.scripted_model import Json, Reply, serve

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import dspy

SESSIONS, TURNS = 10, 30


def read(page: int) -> str:
    """Read a page."""
    return "PAGE " + " ".join(f"word{page * 300 + number}" for number in range(300))


def decide(request: Json) -> Reply:
    turn = json.dumps(request["messages"]).count("PAGE")
    return Reply(f"Page {turn} is next.", "read" if turn < TURNS else None, {"page": turn})


def main(package: str, store: str) -> None:
    callback = importlib.import_module(package).CtxRotCallback(store, store_content=True)
    spent: list[float] = []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def run(**arguments: Any) -> None:
            started = time.perf_counter()
            hook(**arguments)
            spent.append(time.perf_counter() - started)

        return run

    for name in (name for name in dir(callback) if name.startswith("on_")):
        setattr(callback, name, timed(getattr(callback, name)))
    with serve(decide) as model:
        lm = dspy.LM(
            "openai/gpt-4o-mini", "chat", api_base=model.api_base, api_key="x", cache=False
        )
        dspy.configure(lm=lm, callbacks=[callback])
        agent = dspy.ReAct("question -> answer", tools=[read], max_iters=TURNS + 1)
        agent(question="Warm up, so that loading a tokenizer is not timed.")
        spent.clear()
        model.log.clear()
        for _ in range(SESSIONS):
            agent(question="What does the book say?")
    print(1000 * sum(spent) / len(model.log))


if __name__ == "__main__":
    main(*sys.argv[1:])
