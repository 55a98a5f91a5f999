"""No regular expression of the package takes more than linear time, whatever a trace holds.

The patterns are found in the source, so a new one is covered without a word here. Those that
Polars runs are left out, since its engine never backtracks.
"""

import ast
import gc
import re
import time
from collections import defaultdict
from contextlib import suppress
from importlib import import_module

import pytest

from ctxrot_pipeline.privacy.redaction.rules import Rule
from tests.support import ROOT

RUNS = (
    *"aA1_é \t\n\r.,:;-=+/\\'\"`<>[](){}|&$#@%*?!~\x1b",
    *("a1", "Ab", "a ", "1 ", "a\n", " \n", "a.", "1.", "1,", "a/", "a-", "a:", "a=", "a_", "\\n"),
)
# What follows a word of the pattern itself.
RUNS_AFTER_A_WORD = "aA1 \n"
LENGTH = 2000
# A pattern that is quadratic at all takes several times this long on such a run.
SUSPECT_SECONDS = 0.001
SEARCHES = ("search", "sub", "subn", "split", "findall", "finditer")
MATCHES = ("match", "fullmatch")


def patterns_within(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in value.items() if isinstance(value, dict) else value:
            yield from patterns_within(each)


def patterns_of(source, names):
    """Each pattern of a module, with the method that costs most of those that it is used by."""
    nodes = list(ast.walk(ast.parse(source)))
    methods = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            methods[node.value.id].add(node.attr)
    named = {}
    for name, value in names.items():
        # Another module may search with a public pattern.
        is_anchored = name.startswith("_") and methods[name] and methods[name] <= {*MATCHES}
        for pattern in patterns_within(value) if name != "__builtins__" else ():
            named[pattern.pattern] = pattern
            yield from (
                (pattern, each) for each in (methods[name] if is_anchored else ["finditer"])
            )
    for node in nodes:
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called.startswith("re.") and called[3:] in (*SEARCHES, *MATCHES, "compile"):
            # A word stands in for whatever a function puts into its pattern.
            with suppress(TypeError, AttributeError):
                text = eval(ast.unparse(node.args[0]), {}, defaultdict(lambda: "word", names))
                if text not in named:
                    yield re.compile(text), called[3:] if called[3:] in MATCHES else "finditer"


def every_pattern():
    found = {}
    for path in sorted((ROOT / "ctxrot_pipeline").rglob("*.py")):
        if re.search("^import re$", source := path.read_text("utf-8"), re.MULTILINE):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            found |= dict.fromkeys(patterns_of(source, vars(import_module(module))), module)
    rules = (each for each in gc.get_objects() if type(each) is Rule)
    return found | {(rule.pattern, "finditer"): "redaction" for rule in rules}


def texts_for(pattern):
    """Each as its start, and the piece that is repeated after it."""
    source = pattern.pattern if isinstance(pattern.pattern, str) else pattern.pattern.decode()
    yield from (("", run) for run in RUNS)
    plain = re.sub(r"\\[A-Za-z]|\(\?P<\w+>|\[[^\]]*\]|\{[\d,]*\}", "|", source).replace("\\", "")
    words = dict.fromkeys(re.findall(r"[^|()?*+^$]{2,}", plain))
    for word in list(words)[:5]:
        yield from (("", word), ("", f"{word} "))
        yield from ((word, run) for run in RUNS_AFTER_A_WORD)


def seconds(pattern, method, start, run, length):
    text = start + run * (length // len(run)) + "\0"
    text = text if isinstance(pattern.pattern, str) else text.encode()
    started = time.thread_time()
    result = getattr(pattern, method)(text)
    if method == "finditer":
        sum(1 for _ in result)
    return time.thread_time() - started


def slow_text(pattern, method):
    """The first text of which four times as much takes over ten times as long."""
    for text in texts_for(pattern):
        if seconds(pattern, method, *text, LENGTH) > SUSPECT_SECONDS and all(
            seconds(pattern, method, *text, 4 * length)
            > 10 * seconds(pattern, method, *text, length)
            for length in (LENGTH, LENGTH, 2 * LENGTH)
        ):
            return text
    return None


def test_every_pattern_is_linear():
    patterns = every_pattern()
    assert len(patterns) > 150
    slow = [
        f"{module}: {pattern.pattern[:80]!r} on {text}"
        for (pattern, method), module in patterns.items()
        if (text := slow_text(pattern, method))
    ]
    assert not slow, "\n".join(slow)


@pytest.mark.parametrize("source", ['_A = re.compile(r"a.*b")', 're.sub(r"\\s*x", "", "")'])
def test_a_new_quadratic_pattern_is_found(source):
    exec(source, names := {"re": re})
    ((pattern, method),) = patterns_of(source, names)
    assert slow_text(pattern, method)
