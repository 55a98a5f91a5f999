"""Fit the rate at which text is sized where providers count, and check it beside GPT-2.

python -m benchmarks.token_rates FOLDER, where FOLDER is that of docs/accuracy.md.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl

from ctxrot_pipeline.config import GPT2, RunConfig
from ctxrot_pipeline.llm.tokens import prepare_counter, size_by_characters
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import WholeFile
from ctxrot_pipeline.traces.model import MAIN_THREAD, Message, Session, message_text

_FITTED_ON, _CHECKED_ON = ("claude-code-long", "codex"), "teams"
# One message must be this long, and this share of all that a step adds.
_LEAST_CHARACTERS, _LEAST_SHARE = 2000, 0.9


def growths(session: Session) -> Iterator[tuple[str, int]]:
    """For each step that adds little but one message: the text, and the provider's count of it."""
    entering: dict[int | None, list[Message]] = defaultdict(list)
    for message in session.messages:
        entering[message.entered_step].append(message)
    edited = {message.left_step for message in session.messages}
    main = [(n, step) for n, step in enumerate(session.steps, 1) if step.thread == MAIN_THREAD]
    for (_, before), (number, step) in pairwise(main):
        texts = [message_text(message) or "" for message in entering[number]]
        longest, text = max(map(len, texts), default=0), "\n".join(texts)
        if number in edited or any(m.images or m.role == "user" for m in entering[number]):
            continue
        sizes = (step.usage.context_tokens, before.usage.context_tokens)
        if longest >= max(_LEAST_CHARACTERS, _LEAST_SHARE * len(text)) and sizes[0] and sizes[1]:
            growth = sizes[0] - sizes[1] - (before.usage.reasoning_tokens or 0)
            if growth > 0:
                yield text, growth


def samples(folder: Path) -> pl.DataFrame:
    counter, reader = prepare_counter(GPT2, wait_seconds=60), PartReader(RunConfig())
    rows = [
        (session.key, growth, len(text.encode()), size_by_characters(text), counter.count_one(text))
        for path in sorted(folder.rglob("*.jsonl*"))
        for session in reader.sessions(WholeFile(path))
        for text, growth in growths(session)
    ]
    return pl.DataFrame(rows, ["session", "true", "length", "characters", "gpt2"], orient="row")


def errors(way: str) -> list[pl.Expr]:
    """As counted, and once scaled to the session's usual ratio, as the ledger does."""
    ratio = pl.col(way) / pl.col("true")
    scaled = ratio / ratio.median().over("session")
    return [
        (each - 1).abs().quantile(share).round(3).alias(f"{way} {name} {share:.0%}")
        for name, each in (("raw", ratio), ("scaled", scaled))
        for share in (0.5, 0.9)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.token_rates", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    fitted = pl.concat(samples(folder / name) for name in _FITTED_ON)
    rate = fitted.select((pl.col("length") / pl.col("true")).median()).item()
    print(f"{rate:.2f} bytes a token, on {fitted.height:,} steps")
    checked = samples(folder / _CHECKED_ON)
    print(f"Errors on {checked.height:,} other steps, by quantile:")
    for name, error in (
        checked.select(*errors("characters"), *errors("gpt2")).row(0, named=True).items()
    ):
        print(f"  {name}: {error:.1%}")


if __name__ == "__main__":
    main()
