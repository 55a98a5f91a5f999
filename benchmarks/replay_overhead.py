"""Time `run` with every policy replayed, beside `run --no-replay`."""

import argparse
import sys
import tempfile

from benchmarks.measure import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `run`.")
    parser.add_argument("folder")
    parser.add_argument("--repeats", type=int, default=7)
    options, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as output:
        run = [
            sys.executable,
            "-m",
            "ctxrot_pipeline",
            "run",
            "-i",
            options.folder,
            "-o",
            output,
            *others,
        ]
        compare({"`run`": run, "`run --no-replay`": [*run, "--no-replay"]}, options.repeats)


if __name__ == "__main__":
    main()
