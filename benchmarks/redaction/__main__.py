"""Print the redaction's misses on planted secrets, and what it blanks in real traces."""

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.redaction.foreign import foreign_tokens
from benchmarks.redaction.planted import Planted, planted
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.loading import load
from ctxrot_pipeline.privacy.redaction import REDACTED, Redactor
from ctxrot_pipeline.privacy.redaction.shapes import EMAIL
from ctxrot_pipeline.runtime.executors import LocalExecutor
from ctxrot_pipeline.stages.fleet.records import read_again

_DRAWS = 5


def misses(title: str, cases: Iterable[Planted], show: bool) -> None:
    redactor = Redactor()
    results = [
        (case, case.shows_in(redactor.text(text))) for case in cases for text in case.spellings()
    ]
    forms = {case.form for case, _ in results}
    missed = [case.form for case, shows in results if shows]
    print(
        f"| {title} | {len(forms)} | {len(set(missed))} | "
        f"{len(missed):,} of {len(results):,} ({len(missed) / len(results):.1%}) |"
    )
    for form in dict.fromkeys(missed if show else ()):
        print(f"    {missed.count(form)} {form!r}")


def texts_of(folder: Path) -> set[str]:
    """Each distinct message, reply, tool argument and tool result."""
    with load(RunConfig((folder,), tokenizer="chars"), LocalExecutor()) as fleet:
        sessions = read_again(fleet, fleet.sessions["session_key"].to_list())
    return {
        text
        for session in sessions
        for text in _strings(
            [
                [message.text for message in session.messages],
                [step.text for step in session.steps],
                [[c.arguments, c.output] for step in session.steps for c in step.tool_calls],
            ]
        )
    }


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def false_alarms(folder: Path, show: bool) -> None:
    """Public traces should hold no live secret, so every blank but an address counts."""
    texts = [EMAIL.sub("ADDRESS", text) for text in sorted(texts_of(folder))]
    redactor, started = Redactor(), time.process_time()
    changed = [(text, new) for text in texts if (new := redactor.text(text)) != text]
    seconds, megabytes = time.process_time() - started, sum(map(len, texts)) / 1e6
    blanks = sum(new.count(REDACTED) - text.count(REDACTED) for text, new in changed)
    print(
        f"\n{len(changed):,} of {len(texts):,} texts changed ({len(changed) / len(texts):.2%}), "
        f"with {blanks:,} blanks in {megabytes:.0f} million characters, "
        f"at {megabytes / seconds:.1f} million a second."
    )
    for text, new in changed if show else ():
        before, after = text.splitlines(), new.splitlines()
        for old, line in zip(before, after, strict=False):
            if line != old and (start := line.find(REDACTED)) >= 0:
                start = max(start - 40, 0)
                print(f"    {old[start : start + 110]!r} -> {line[start + 20 : start + 70]!r}")
                break


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.redaction", description=__doc__)
    parser.add_argument("forms", type=Path, nargs="*", help="files of forms; else all of ours")
    parser.add_argument("--traces", type=Path, help="real traces, for the false alarms")
    parser.add_argument("--rules", type=Path, help="what `kingfisher rules list -f json` prints")
    parser.add_argument("--show", action="store_true", help="list the misses and the blanks")
    options = parser.parse_args()
    seeds = range(_DRAWS)
    print("| Set | Forms | Forms ever missed | Texts missed |\n|---|--:|--:|--:|")
    for path in options.forms or sorted(Path(__file__).parent.glob("*.txt")):
        cases = [case for seed in seeds for case in planted(path, Random(seed))]
        misses(path.name, cases, options.show)
        for kind in dict.fromkeys(case.kind for case in cases if options.forms):
            misses(f"- {kind}", [case for case in cases if case.kind == kind], show=False)
    if options.rules:
        tokens = (case for seed in seeds for case in foreign_tokens(options.rules, Random(seed)))
        misses("Another scanner's shapes", tokens, options.show)
    if options.traces:
        false_alarms(options.traces, options.show)


if __name__ == "__main__":
    main()
