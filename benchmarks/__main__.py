"""Time ctxrot-pipeline beside its peers, and print the rows of docs/performance.md."""

import argparse
import compileall
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import compare
from benchmarks.rows import ROOT, ROWS, Bench


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument(
        "--traces",
        type=Path,
        help="holds swe-bench/, claude-code-long/, codex/ and opentraces/; else all is generated",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every fleet's size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", default="python3.12", help="for the peers")
    parser.add_argument("--work", type=Path, help="keeps fleets and peers for the next time")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row named {unknown.pop()}")
    # LiteLLM, which ctxrot loads, would wait for a download.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", DO_NOT_TRACK="1")
    with ExitStack() as stack:
        work = options.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["CTXROT_CACHE"] = str(work / "cache")
        bench = Bench(work, options.traces, options.scale, options.python, stack)
        # As pip does when it installs the package.
        compileall.compile_dir(ROOT / "ctxrot_pipeline", quiet=1)
        print("| Work | Program | Median | Range | Ratio | Peak memory | Main process |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for name in options.rows or ROWS:
            compare(*ROWS[name](bench), options.repeats)


if __name__ == "__main__":
    main()
