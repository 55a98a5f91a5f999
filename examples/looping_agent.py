"""A real DSPy ReAct agent on a scripted model: it answers one question and loops on another."""

import argparse
import json
import os
import time

from examples.scripted_model import Json, Reply, serve

# Otherwise DSPy fetches a price list, which this example doesn't need.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import dspy

from ctxrot_pipeline import CtxRotCallback

RESULT_MARK = "Archive results"
EASY = "When was the harbour wall rebuilt?"
HARD = "Who paid for the lighthouse lamp?"
OPENINGS = {
    EASY: [
        ("The town archive should date the storm that broke the wall.", "harbour storm"),
        ("Repairs followed that winter, so council minutes come next.", "council minutes masonry"),
    ],
    HARD: [
        ("A lamp that size would be in the harbour accounts.", "harbour accounts lamp"),
        ("No payer is named; a subscription list might do it.", "lighthouse subscription"),
        ("Perhaps the newspaper thanked somebody at the opening.", "lighthouse opening notice"),
    ],
}


def search(query: str) -> str:
    """Search the town archive."""
    entries = (f"Box {number}: letters and receipts filed under {query}." for number in range(150))
    return f"{RESULT_MARK}\n" + "\n".join(entries)


def decide(request: Json, pause: float) -> Reply:
    time.sleep(pause)
    prompt = json.dumps(request["messages"])
    question, turn = HARD if HARD in prompt else EASY, prompt.count(RESULT_MARK)
    if turn < len(OPENINGS[question]):
        thought, query = OPENINGS[question][turn]
        return Reply(thought, "search", {"query": query})
    if question == EASY:
        return Reply("In the spring after the great storm.")
    if isinstance(request.get("tool_choice"), dict) or turn >= 10:
        return Reply("The archive does not say.")
    return Reply(
        "That did not answer it, so I will search again.", "search", {"query": "lamp donor"}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="ctxrot.db")
    parser.add_argument("--pause", type=float, default=1.5, help="seconds that each call takes")
    options = parser.parse_args()
    callback = CtxRotCallback(options.db, store_content=True, tags={"environment": "example"})
    with serve(lambda request: decide(request, options.pause)) as model:
        lm = dspy.LM(
            "openai/gpt-4o-mini", "chat", api_base=model.api_base, api_key="none", cache=False
        )
        dspy.configure(lm=lm, callbacks=[callback])
        agent = dspy.ReAct("question -> answer", tools=[search], max_iters=10)
        for question in (EASY, HARD):
            print(f"{question} {agent(question=question).answer} (session {callback.session_id})")


if __name__ == "__main__":
    main()
