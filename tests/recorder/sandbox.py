"""DSPy's real Deno and Pyodide sandbox, set up to start without fetching from a URL."""

import json
import os
import re
import subprocess
from pathlib import Path

import dspy
from deno import find_deno_bin

PYODIDE = "npm:pyodide@0.29.4"
FLAGS = ["--no-config", "--no-lock", "--node-modules-dir=false"]
READ_LINES = """
export async function* readLines(source) {
  let rest = "";
  for await (const text of source.readable.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split("\\n");
    rest = lines.pop();
    yield* lines;
  }
}
"""


def deno_command(folder):
    runner = Path(dspy.__file__).parent.resolve() / "primitives" / "runner.js"
    (folder / "lines.js").write_text(READ_LINES)
    url = re.search(r'import \{ readLines \} from "(.*)"', runner.read_text())[1]
    imports = {url: "./lines.js", "npm:pyodide/pyodide.js": f"{PYODIDE}/pyodide.js"}
    (folder / "imports.json").write_text(json.dumps({"imports": imports}))
    cache = folder / "deno"
    os.environ.update(DENO_DIR=str(cache), DENO_NO_UPDATE_CHECK="1")
    deno = str(find_deno_bin())
    subprocess.run([deno, "cache", *FLAGS, PYODIDE], check=True, capture_output=True, timeout=300)
    options = [f"--import-map={folder / 'imports.json'}", f"--allow-read={runner},{cache}"]
    return [
        deno,
        "run",
        *FLAGS,
        "--cached-only",
        *options,
        str(runner),
        "",
        f"--dspy-deno-dir={cache}",
    ]
