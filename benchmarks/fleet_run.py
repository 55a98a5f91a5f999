"""Time `run` on a folder of mini-swe-agent trajectories, beside a plain-Python baseline."""

import argparse
import sys
import tempfile

from benchmarks.measure import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    python = [sys.executable, "-m"]
    with tempfile.TemporaryDirectory() as output:
        ours = [*python, "ctxrot_pipeline", "run", "--input", options.folder, "--output", output]
        baseline = [*python, "benchmarks.plain_scores", options.folder]
        compare({"ctxrot-pipeline run": ours, "plain Python": baseline}, options.repeats)


if __name__ == "__main__":
    main()
