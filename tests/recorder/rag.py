"""A small RAG program with a judge, and its script."""

import json
import re

import dspy

from examples.scripted_model import Json, Reply

PLOTS = 20
CROPS = ("barley", "flax", "oats", "rye", "turnips")


def crop_of(plot: int) -> str:
    return CROPS[plot % len(CROPS)]


def retrieve(query: str, count: int) -> list[str]:
    """For most plots, the passage with the answer is not the first."""
    plot = int(query.split()[-1])
    passages = [
        f"Survey {n} of plot {plot}: " + "the hedges were measured. " * 30 for n in range(6)
    ]
    passages[plot % 5] = f"The tenant of plot {plot} sowed {crop_of(plot)}."
    return passages[:count]


class Rag(dspy.Module):
    def __init__(self, passages: int) -> None:
        super().__init__()
        self.passages = passages
        self.rewrite = dspy.Predict("question -> query")
        self.respond = dspy.ChainOfThought("context, question -> answer")

    def forward(self, question: str) -> dspy.Prediction:
        context = retrieve(self.rewrite(question=question).query, self.passages)
        return self.respond(context=context, question=question)


def judged(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> bool:
    judge = dspy.Predict("expected, given -> verdict")
    return bool(judge(expected=example.answer, given=prediction.answer).verdict == "same")


def decide(request: Json) -> Reply:
    instructions, asked = (json.dumps(request["messages"][place]) for place in (0, -1))
    if "verdict" in instructions:
        return Reply("other" if "unknown" in asked else "same")
    if "query" in instructions:
        return Reply(re.findall(r"plot \d+", asked)[0])
    return Reply(next(iter(re.findall(r"sowed (\w+)", asked)), "unknown"))


def examples(count: int = PLOTS) -> list[dspy.Example]:
    return [
        dspy.Example(question=f"What grew on plot {plot}?", answer=crop_of(plot)).with_inputs(
            "question"
        )
        for plot in range(count)
    ]
