"""How often the gate fires on random halves of one fleet, and when a fifth of one half loops."""

import argparse
import copy
import gzip
import json
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from ctxrot_pipeline.api import run_pipeline
from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.stages.compare.comparison import compare
from ctxrot_pipeline.stages.compare.gate import regressions
from ctxrot_pipeline.stages.compare.measures import BETWEEN_RUNS, MEASURES, mean_of

_SPLITS, _EXTRA_ROUNDS = 200, 4


def made_to_loop(run: dict[str, Any]) -> dict[str, Any]:
    """The step in the middle and its result come four more times."""
    messages = run["messages"]
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    middle = replies[len(replies) // 2]
    rounds = [copy.deepcopy(messages[middle : middle + 2]) for _ in range(_EXTRA_ROUNDS)]
    for number, (reply, _) in enumerate(rounds):
        reply["extra"]["response"]["id"] += f"-{number}"
    again = [message for pair in rounds for message in pair]
    return {**run, "messages": [*messages[: middle + 2], *again, *messages[middle + 2 :]]}


def gate_fires(before: pl.DataFrame, after: pl.DataFrame) -> bool:
    return any(regressions(compare(before, after, Thresholds()), Thresholds()))


def any_mean_is_a_tenth_worse(before: pl.DataFrame, after: pl.DataFrame) -> bool:
    for measure in map(MEASURES.__getitem__, BETWEEN_RUNS):
        old, new = (mean_of(measure.values(side)) or 0 for side in (before, after))
        if (new - old) * (1 if measure.higher_is_worse else -1) > old / 10:
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gzipped mini-swe-agent trajectories")
    parser.add_argument("--outcomes", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with (changed := Path(scratch, "looping.jsonl")).open("w") as file:
            for path in sorted(options.folder.rglob("*.json.gz")):
                print(
                    json.dumps(made_to_loop(json.loads(gzip.decompress(path.read_bytes())))),
                    file=file,
                )
        real, looping = (
            run_pipeline(source, Path(scratch, name), outcomes=options.outcomes).sessions
            for name, source in (("real", options.folder), ("looping", changed))
        )
    print("| Rule | Fires on random halves | With a fifth looping |\n|---|--:|--:|")
    for title, fires in (
        ("The gate", gate_fires),
        ("Any mean 10% worse", any_mean_is_a_tenth_worse),
    ):
        false_alarms = caught = 0
        for seed in range(_SPLITS):
            mixed = real.sample(fraction=1, shuffle=True, seed=seed)
            before, after = mixed[: real.height // 2], mixed[real.height // 2 :]
            fifth = after.height // 5
            rotten = looping.join(after[:fifth], on="session_id", how="semi")
            false_alarms += fires(before, after)
            caught += fires(before, pl.concat([rotten, after[fifth:]]))
        print(f"| {title} | {false_alarms} of {_SPLITS} | {caught} of {_SPLITS} |")


if __name__ == "__main__":
    main()
