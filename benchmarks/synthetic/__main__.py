"""The command line: `python -m benchmarks.synthetic --output DIR`."""

import argparse
from pathlib import Path

from .fleet import DEFAULT_SEED, DEFAULT_SESSIONS, write_fleet


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.synthetic",
        description="Write synthetic agent traces. The defaults reproduce sample_traces/.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sessions", type=int, default=DEFAULT_SESSIONS, help="size of the fleet")
    parser.add_argument("--seed", type=int, default=DEFAULT_SEED, help="same seed, same fleet")
    options = parser.parse_args()
    if options.sessions < 1:
        parser.error("--sessions must be at least 1")
    truths = write_fleet(options.output, sessions=options.sessions, seed=options.seed)
    rotting = sum(truth.rotting for truth in truths)
    print(f"Wrote {len(truths)} synthetic sessions ({rotting} rotting) to {options.output}")


if __name__ == "__main__":
    main()
