"""The time that a recorder adds to the agent's thread, and its store's size, beside ctxrot's."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import print_rows

_RECORDERS = {"ctxrot-pipeline": "ctxrot_pipeline", "ctxrot 0.1.2": "ctxrot"}


def run_once(python: Path, package: str) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(python), "-m", "benchmarks.recorded_agent", package, f"{folder}/store.db"]
        milliseconds = float(subprocess.check_output(command))
        return milliseconds, sum(file.stat().st_size for file in Path(folder).iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3.12", help="ctxrot needs 3.12 or newer")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as environment:
        # One environment, so that both run on the same Python and DSPy.
        python = Path(environment, "bin", "python")
        subprocess.run([options.python, "-m", "venv", environment], check=True)
        install = ["pip", "install", "--quiet", "--no-compile", "ctxrot==0.1.2", "."]
        subprocess.run([python, "-m", *install], check=True)
        subprocess.run([python, "-c", "import dspy; print('DSPy', dspy.__version__)"], check=True)
        rounds = [
            [run_once(python, each) for each in _RECORDERS.values()] for _ in range(options.repeats)
        ]
    print("| Recorder | Median per LM call | Range | Store |\n|---|--:|--:|--:|")
    print_rows(_RECORDERS, rounds, "ms")


if __name__ == "__main__":
    main()
