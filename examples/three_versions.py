"""Evaluates three versions of a planner, parallel agents and a writer, on a scripted model."""

import argparse
import json
import os
import re

from examples.scripted_model import Json, Reply, serve

# Otherwise DSPy fetches a price list, which this example doesn't need.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import dspy

from ctxrot_pipeline import CtxRotCallback, ManagedLM

MODEL = "openai/gpt-4o-mini"
CROPS = ("barley", "flax", "oats", "rye", "turnips")
ARCHIVES = ("parish", "estate", "county")
# By version: how many archives it searches, and how many pages it reads in each.
VERSIONS = {"quick": (2, 2), "careful": (2, 6), "exhaustive": (3, 8)}


def crop_of(plot: int) -> str:
    return CROPS[plot % len(CROPS)]


def read_page(archive: str, plot: int, page: int) -> str:
    """Read one page about a plot."""
    if archive == "estate" and page == 1 + plot % 6:
        return f"The tenant sowed {crop_of(plot)}."
    # The archivist's replies are long, as a search tool's often are.
    return " ".join(f"Hedge {page}.{n} of the {archive} was measured." for n in range(330))


class Historian(dspy.Module):  # type: ignore[misc]
    def __init__(self, archives: int, pages: int) -> None:
        super().__init__()
        self.archives, self.pages = ARCHIVES[:archives], pages
        self.planner = dspy.Predict("question -> plan")
        self.researcher = dspy.ReAct("task -> answer", tools=[read_page], max_iters=12)
        self.writer = dspy.Predict("question, notes -> answer")

    def forward(self, question: str) -> dspy.Prediction:
        plan = self.planner(question=question).plan
        tasks = [f"Read {self.pages} pages of the {each} on {plan}." for each in self.archives]
        found = dspy.Parallel(disable_progress_bar=True)(
            [(self.researcher, {"task": task}) for task in tasks]
        )
        return self.writer(question=question, notes=[each.answer for each in found])


def decide(request: Json) -> Reply:
    """The scripted model. It notes what it finds, so it needs no old page."""
    instructions, everything = str(request["messages"][0]), json.dumps(request["messages"])
    crop = next(iter(re.findall(r"sowed (\w+)", everything)), None)
    if "`plan`" in instructions:
        return Reply(re.findall(r"plot \d+", everything)[0])
    if "`notes`" in instructions:
        return Reply(crop or "unknown")
    pages, archive, plot = re.findall(r"Read (\d+) pages of the (\w+) on plot (\d+)", everything)[0]
    note = f"They sowed {crop}." if crop else "Nothing yet."
    page = 1 + max(map(int, re.findall(r"On to page (\d+)", everything)), default=0)
    if page > int(pages) or "`next_thought`" not in instructions:
        return Reply(note)
    arguments = {"archive": archive, "plot": int(plot), "page": page}
    return Reply(f"{note} On to page {page}.", "read_page", arguments)


def examples(count: int) -> list[dspy.Example]:
    return [
        dspy.Example(question=f"What grew on plot {plot}?", answer=crop_of(plot)).with_inputs(
            "question"
        )
        for plot in range(count)
    ]


def is_right(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return bool(example.answer == prediction.answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="versions.db")
    parser.add_argument("--examples", type=int, default=12)
    parser.add_argument("--policy", help="a policy file for the researcher alone")
    options = parser.parse_args()
    callback = CtxRotCallback(options.db, store_content=True)
    with serve(decide) as model:
        address: Json = {"api_base": model.api_base, "api_key": "none", "cache": False}
        dspy.configure(lm=dspy.LM(MODEL, "chat", **address), callbacks=[callback])
        evaluate = dspy.Evaluate(devset=examples(options.examples), metric=is_right, num_threads=4)
        for version, sizes in VERSIONS.items():
            program = Historian(*sizes)
            if options.policy:
                program.researcher.set_lm(
                    ManagedLM(MODEL, "chat", policy=options.policy, **address)
                )
            with callback.tagged(version=version):
                print(f"{version}: {evaluate(program).score}%")


if __name__ == "__main__":
    main()
