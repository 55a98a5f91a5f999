"""A scripted analyst: it reads the session through the tools, asks the sub-model, and submits."""

import json
import re
import threading
import time

from examples.scripted_model import Reply
from tests.builders import call, worked
from tests.support import FIXTURES

SECRET = "sk-proj-" + "Ab1" * 12
KEY = "key-of-the-analyst"
LOOK = """
print("LOOKED", session, get_findings(), get_timeline(), get_step(2), search("n.thing NEW"))
print(get_passing_run() if "has_passing_run" in session else "", get_tool_output("1.1"))
print(get_messages_json(3), get_completion_text(2, 9))
print(compute_repetition_score("a b c d", "a b c e"), compute_all_repetition_scores())
print(llm_query("Is this a loop? " + get_completion_text(1)))
"""
EPISODE = {
    "first_step": 2,
    "last_step": 3,
    "kind": "loop",
    "cause": "It asks for one thing again and again.",
    "quote": "nothing  new under",
    "long_context": False,
    "change": "Add a guard.",
}
ANSWER = {
    "summary": "It never gets past its first question.",
    "severity": "severe",
    "episodes": [EPISODE],
    "verdicts": [{"finding": 1, "verdict": "confirmed", "why": "Every result is the same."}],
}
CAUSES = [{"episodes": [1, 2], "kind": "loop", "cause": "No tool says no.", "change": "Make it."}]


def looping(id="s1", steps=6, tool="look", **session):
    result = f"nothing new under {SECRET} for ann@example.org, ticket CASE-4711"
    return worked(*[call(tool, {"password": "hunter2-x"}, result)] * steps, id=id, **session)


def save_diagnosis(output, **changes):
    """Puts a diagnosis of `looping()` into an output folder, as an earlier run would have."""
    saved = json.loads((FIXTURES / "diagnosis-2.json").read_text()) | changes
    (output / "diagnoses").mkdir(parents=True)
    (output / "diagnoses" / "earlier.json").write_text(json.dumps(saved))


def code(text):
    return Reply("Next.", fields={"code": f"```python\n{text}\n```"})


class Analyst:
    """`interfere` may answer a request in its place, given its number and its text."""

    def __init__(self, interfere=lambda number, text: None, causes=CAUSES, **answer):
        self.causes = causes
        self.interfere, self.answer = interfere, {**ANSWER, **answer}
        self.times, self.texts, self._lock = [], [], threading.Lock()

    def __call__(self, request):
        text = json.dumps(request)
        with self._lock:
            self.times.append(time.monotonic())
            self.texts.append(text)
            number = len(self.texts)
        if reply := self.interfere(number, text):
            return reply
        if len(request["messages"]) == 1:
            return Reply("The sub-model agrees.")
        if "Name at most three causes" in text:
            return Reply(json.dumps(self.causes))
        return code(f"SUBMIT(**{self.answer!r})" if re.search(r"LOOKED \w", text) else LOOK)
