"""Measure the deep analysis on labelled sessions, with its requests relayed to whoever answers.

`serve` runs the real analysis against a server on loopback, which writes each request to a folder
and waits. The answering model calls `next` and `answer`, and sees nothing else. `score` holds the
diagnoses against the labels.
"""

import argparse
import csv
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from examples.scripted_model import Json, Reply, prompt_tokens, serve

Label = dict[str, str]

_TROUBLED, _SMOOTH = 5, 3
_TROUBLED_FROM = 2
# A session of a few calls would be too easy to call smooth.
_LEAST_SMOOTH_BYTES = 50_000
_FOLDERS = ("claude-code-long", "claude-code-team", "teams")
_POLL_SECONDS, _LONGEST_WAIT_SECONDS, _TIME_LIMIT_SECONDS = 0.2, 240, 6 * 3600


def chosen(traces: Path) -> list[Label]:
    """Five with a labelled episode and three rated 0: the first by the SHA-256 of their names."""
    files = {
        path.name.partition(".")[0]: path
        for folder in _FOLDERS
        for path in sorted((traces / folder).rglob("*.jsonl*"))
    }
    labels: list[Label] = []
    for name in ("trouble.csv", "team-trouble.csv"):
        with (traces / "labels" / name).open(encoding="utf-8") as file:
            labels += (row | {"path": str(files[row["file"]])} for row in csv.DictReader(file))
    labels.sort(key=_place)
    troubled = [row for row in labels if _is_troubled(row) and row["first_step"]]
    smooth = [
        row
        for row in labels
        if row["trouble"] == "0" and Path(row["path"]).stat().st_size >= _LEAST_SMOOTH_BYTES
    ]
    # By another hash, so that the order says nothing of the labels.
    return sorted([*troubled[:_TROUBLED], *smooth[:_SMOOTH]], key=lambda row: _place(row)[::-1])


def _place(label: Label) -> str:
    return hashlib.sha256(label["file"].encode()).hexdigest()


def _is_troubled(label: Label) -> bool:
    return int(label["trouble"]) >= _TROUBLED_FROM


def run_all(traces: Path, relay: Path, results: Path) -> None:
    """Nothing in the `relay` folder tells of a label. Finished sessions are not sent again."""
    relay.mkdir(parents=True, exist_ok=True)
    for stale in (*relay.glob("*.request"), *relay.glob("*.answer"), relay / "finished"):
        stale.unlink(missing_ok=True)
    numbers = count(1)
    for label in chosen(traces):
        if not (results / label["file"] / "result.json").exists():
            _run_one(label, relay, results / label["file"], numbers)
    (relay / "finished").touch()


def _run_one(label: Label, relay: Path, output: Path, numbers: Iterator[int]) -> None:
    seen: set[str] = set()

    def relayed(request: Json) -> Reply:
        number = next(numbers)
        _write(relay / f"{number:04}.request", _news(request, seen))
        while not (answer := relay / f"{number:04}.answer").exists():
            time.sleep(_POLL_SECONDS)
        return Reply(answer.read_text("utf-8"), is_whole=True)

    with serve(relayed) as server:
        done = _product(
            *("deep-analyze", "--input", label["path"], "--output", str(output), "--json"),
            *("--api-base", server.api_base, "--api-key", "none", "--budget-usd", "5", "--yes"),
            *("--time-limit", str(_TIME_LIMIT_SECONDS), "--rpm", "6000"),
        )
    if done.returncode:
        print(f"{label['file']} failed: {done.stderr}", file=sys.stderr)
        return
    requests = [
        {
            "model": request["model"],
            "input": prompt_tokens(request),
            "output": response["usage"]["completion_tokens"],
        }
        for request, response in server.log
    ]
    query = "SELECT step FROM steps WHERE thread = 'main' ORDER BY step"
    steps = json.loads(_product("query", query, "--input", label["path"], "--json").stdout)
    result = {
        "diagnosis": json.loads(done.stdout),
        "requests": requests,
        "main_steps": [row["step"] for row in steps],
    }
    _write(output / "result.json", json.dumps(result))


def _product(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "ctxrot_pipeline", *arguments, "--tokenizer", "chars"]
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
    )


def _news(request: Json, seen: set[str]) -> str:
    """The messages that the answering model has not seen in this session, or written itself."""
    messages = request["messages"]
    if len(messages) == 1:
        return f"=== A SINGLE QUESTION; answer in plain text ===\n{_text(messages[0])}"
    parts = ["=== THE SAME CONVERSATION GOES ON ===" if seen else "=== A NEW CONVERSATION ==="]
    for place, message in enumerate(messages):
        key = f"{place} {_text(message)}"
        is_new = key not in seen or place == len(messages) - 1
        if is_new and message["role"] != "assistant":
            parts.append(f"--- {message['role']} ---\n{_text(message)}")
        seen.add(key)
    return "\n".join(parts)


def _text(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(each["text"] for each in content)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_text(text, "utf-8")
    draft.replace(path)


def _waiting(relay: Path) -> Path | None:
    requests = sorted(relay.glob("*.request"))
    return next((each for each in requests if not each.with_suffix(".answer").exists()), None)


def print_next(relay: Path) -> None:
    until = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < until:
        if request := _waiting(relay):
            print(request.read_text("utf-8"))
            return
        if (relay / "finished").exists():
            print("=== FINISHED ===")
            return
        time.sleep(_POLL_SECONDS)
    print("=== NOTHING YET; ask for the next request again ===")


def answer(relay: Path) -> None:
    """Reads the answer from standard input, and then prints the next request."""
    if not (request := _waiting(relay)):
        sys.exit("No request is waiting.")
    _write(request.with_suffix(".answer"), sys.stdin.read())
    print_next(relay)


def score(traces: Path, results: Path) -> None:
    titles = ["Session", "Rated", "Steps", "Labelled", "Checked episodes", "Unchecked", "Severity"]
    titles += ["Overlap", "Rounds", "Sub-calls", "Input tokens", "Output tokens"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    labels, rows = chosen(traces), []
    for label in labels:
        if (path := results / label["file"] / "result.json").exists():
            rows.append(_scored(label, json.loads(path.read_text("utf-8"))))
            print(f"| {' | '.join(str(rows[-1][title]) for title in titles)} |")
    troubled = [row for row in rows if row["Labelled"] != "-"]
    smooth = [row for row in rows if row["Labelled"] == "-"]
    print(f"\nDiagnosed: {len(rows)} of {len(labels)} sessions.")
    found = sum(row["Overlap"] != "-" for row in troubled)
    print(f"A checked episode overlaps the labelled one: {found} of {len(troubled)} troubled.")
    alarms = sum(row["Checked episodes"] != "-" for row in smooth)
    print(f"With a checked episode: {alarms} of {len(smooth)} smooth.")
    for title in titles[-4:] if rows else ():
        print(f"{title}, mean for a session: {sum(row[title] for row in rows) / len(rows):,.1f}")
    print("Tokens are the characters of the messages as JSON, divided by four.")


def _scored(label: Label, result: Json) -> dict[str, Any]:
    diagnosis, main, requests = result["diagnosis"], result["main_steps"], result["requests"]
    spans = [(e["first_step"], e["last_step"]) for e in diagnosis["episodes"] if e["checked"]]
    labelled = overlap = "-"
    if _is_troubled(label):
        # The labels count the main thread's calls, and our steps those of all threads.
        ends = (min(max(int(label[end]), 1), len(main)) for end in ("first_step", "last_step"))
        first, last = (main[end - 1] for end in ends)
        labelled = f"{first}-{last}"
        # Shared steps over all the steps of both, which shows an episode that is drawn too wide.
        shares = [
            (min(last, end) - max(first, start) + 1) / (max(last, end) - min(first, start) + 1)
            for start, end in spans
        ]
        overlap = f"{max(shares):.2f}" if shares and max(shares) > 0 else "-"
    rounds = sum(diagnosis["model"].endswith(each["model"]) for each in requests)
    return {
        "Session": label["file"][:8],
        "Rated": label["trouble"],
        "Steps": main[-1],
        "Labelled": labelled,
        "Checked episodes": ", ".join(f"{start}-{end}" for start, end in spans) or "-",
        "Unchecked": len(diagnosis["episodes"]) - len(spans),
        "Severity": diagnosis["severity"],
        "Overlap": overlap,
        "Rounds": rounds,
        "Sub-calls": len(requests) - rounds,
        "Input tokens": sum(each["input"] for each in requests),
        "Output tokens": sum(each["output"] for each in requests),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    actions: dict[str, tuple[Callable[..., None], tuple[str, ...]]] = {
        "serve": (run_all, ("traces", "relay", "results")),
        "next": (print_next, ("relay",)),
        "answer": (answer, ("relay",)),
        "score": (score, ("traces", "results")),
    }
    for name, (_, folders) in actions.items():
        command = commands.add_parser(name)
        for folder in folders:
            command.add_argument(folder, type=Path)
    given = parser.parse_args()
    action, folders = actions[given.command]
    action(*(getattr(given, folder) for folder in folders))


if __name__ == "__main__":
    main()
