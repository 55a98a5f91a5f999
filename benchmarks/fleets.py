"""Fleets of any size for the benchmarks. The same arguments give the same bytes."""

import itertools
import json
import random
import re
import sqlite3
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from benchmarks.synthetic import write_fleet
from ctxrot_pipeline.inputs.files import open_trace

_MARK = "@@copy@@"
_ID_KEYS = {
    *("id", "uuid", "parentUuid", "leafUuid", "logicalParentUuid", "sessionId", "requestId"),
    *("agentId", "tool_use_id", "toolUseID", "parentToolUseID", "instance_id", "session_id"),
    *("trace_id", "tool_call_id", "source_call_id", "call_id", "turn_id", "forked_from_id"),
    *("thread_id", "parent_thread_id", "new_thread_id", "sender_thread_id", "receiver_thread_id"),
}
# Calls without ids that share their time and size would be analysed as one group of sessions.
_MILLISECONDS = "@@milliseconds@@"
_IN_MILLISECONDS = re.compile(r"[\dT:-]+\.\d{3}Z")
_PROSE_FROM = 60
_MODEL, _STARTED = "openai/gpt-4o-mini", "2026-03-02T10:00:00+00:00"
_STORE = """
    CREATE TABLE sessions (id PRIMARY KEY, started_at, ended_at, model, mode, terminal_state);
    CREATE TABLE lm_calls (id PRIMARY KEY, session_id, seq, model, started_at, ended_at,
        duration_ms, prompt_tokens, completion_tokens, cache_read_tokens, cache_write_tokens, cost,
        error, messages_json, completion, prompt_char_count, completion_char_count, call_type,
        iteration, parent_seq);
    CREATE TABLE tool_calls (id PRIMARY KEY, session_id, after_seq, tool_name, started_at, ended_at,
        duration_ms, output_tokens_est, error, input_json, output_text, output_char_count);
    CREATE INDEX calls_by_session ON lm_calls (session_id, seq);
    CREATE INDEX tools_by_session ON tool_calls (session_id);
"""


def generated(folder: Path, sessions: int) -> None:
    write_fleet(folder, sessions=sessions)


def replicated(source: Path, folder: Path, size: float, first_copy: int = 0) -> None:
    """`size` bytes of copies of a folder's traces, with ids, times and text of their own."""
    templates = {
        path.name.removesuffix(".gz").removesuffix(".zst"): "".join(
            f"{json.dumps(_marked(each), ensure_ascii=False, separators=(',', ':'))}\n"
            for each in records
        ).encode(errors="replace")
        for path in sorted(source.rglob("*.json*"))
        if (records := _records(path))
    }
    for copy in itertools.count(first_copy):
        (into := folder / f"copy-{copy:05}").mkdir(parents=True)
        for name, template in templates.items():
            timed = template.replace(_MILLISECONDS.encode(), b"%03d" % (copy % 1000))
            size -= (into / name).write_bytes(timed.replace(_MARK.encode(), b"c%d" % copy))
            if size <= 0:
                return


def one_transcript(source: Path, path: Path, size: float) -> None:
    """Claude Code's or Codex's transcripts, end to end as one session, until `size` bytes."""
    records = [each for file in sorted(source.rglob("*.json*")) for each in _records(file)]
    with path.open("wb") as file:
        for copy in itertools.count():
            for record in records:
                # Codex's header would start another session.
                if record.get("type") == "session_meta" and file.tell():
                    continue
                own_id = {"sessionId": "long"} if "payload" not in record else {}
                line = json.dumps(_marked(record) | own_id, ensure_ascii=False)
                line = line.replace(_MILLISECONDS, "000").replace(_MARK, f"c{copy}")
                size -= file.write(f"{line}\n".encode(errors="replace"))
                if size <= 0:
                    return


def store_of_completions(source: Path, path: Path, sessions: int) -> None:
    """A ctxrot store with the completions and token counts of mini-swe-agent runs, no prompts."""
    runs = [
        [message for message in run["messages"] if message["role"] == "assistant"]
        for file in sorted(source.rglob("*.json*"))
        for run in _records(file)
    ]
    # ctxrot scores only calls whose prompt is not null, so each gets an empty one.
    insert = """
        INSERT INTO lm_calls (id, session_id, seq, model, started_at, prompt_tokens,
            completion_tokens, cache_read_tokens, cache_write_tokens, messages_json, completion)
        VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0, '[]', ?)
    """
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_STORE)
        for number, replies in zip(range(sessions), itertools.cycle(runs)):
            name = f"session-{number}"
            db.execute(
                "INSERT INTO sessions VALUES (?, ?, NULL, NULL, 'react', 'completed')",
                (name, _STARTED),
            )
            for seq, reply in enumerate(replies, start=1):
                usage = reply["extra"]["response"]["usage"]
                text = _marked(reply["content"]).replace(_MARK, f"c{number // len(runs)}")
                counts = usage["prompt_tokens"], usage["completion_tokens"]
                db.execute(insert, (f"{name}-{seq}", name, seq, _MODEL, _STARTED, *counts, text))


def short_sessions(folder: Path, count: int, as_files: bool) -> None:
    words = _Words()
    lines = (_opentraces(words.identifier(), words.exchanges(3)) for _ in range(count))
    folder.mkdir(parents=True)
    if as_files:
        for number, line in enumerate(lines):
            (folder / f"{number:06}.json").write_text(line)
    else:
        with (folder / "sessions.jsonl").open("w") as file:
            file.writelines(lines)


def long_session(path: Path, steps: int, is_loop: bool) -> None:
    words = _Words()
    path.write_text(
        _opentraces("long", words.exchanges(1) * steps if is_loop else words.exchanges(steps))
    )


def huge_completions(path: Path, characters: int) -> None:
    words = _Words()
    path.write_text(
        _opentraces("huge", [(words.text(characters // 4)[:characters], "ls", "ok") for _ in "12"])
    )


class _Words:
    def __init__(self) -> None:
        self._dice = random.Random(1)
        letters = "etaoinshrdlucmfw"
        self._known = ["".join(self._dice.choices(letters, k=2 + n % 7)) for n in range(5000)]

    def identifier(self) -> str:
        """As hard to compress as real ones."""
        return str(uuid.UUID(int=self._dice.getrandbits(128)))

    def text(self, words: int) -> str:
        return " ".join(self._dice.choices(self._known, k=words))

    def exchanges(self, count: int) -> list[tuple[str, str, str]]:
        return [(self.text(25), f"grep {self.text(2)}", self.text(40)) for _ in range(count)]


def _opentraces(name: str, exchanges: list[tuple[str, str, str]]) -> str:
    opening = 500 + zlib.crc32(name.encode()) % 20_000
    steps = [
        {
            "step_index": index,
            "role": "agent",
            "content": reply,
            "tool_calls": [
                {"tool_call_id": f"c{index}", "tool_name": "bash", "input": {"command": command}}
            ],
            "observations": [{"source_call_id": f"c{index}", "content": result}],
            "token_usage": {
                "input_tokens": opening + 150 * index,
                "output_tokens": len(reply) // 3,
            },
        }
        for index, (reply, command, result) in enumerate(exchanges, start=1)
    ]
    head = {"schema_version": "0.3.0", "trace_id": name, "session_id": name}
    agent = {"name": "bench", "model": _MODEL}
    return json.dumps({**head, "timestamp_start": _STARTED, "agent": agent, "steps": steps}) + "\n"


def _records(path: Path) -> list[Any]:
    with open_trace(path) as stream:
        data = stream.read()
    with suppress(ValueError):
        return [json.loads(data)]
    return list(_whole_lines(data))


def _whole_lines(data: bytes) -> Iterator[Any]:
    for line in data.splitlines():
        with suppress(ValueError):
            yield json.loads(line)


def _marked(value: Any, key: str = "") -> Any:
    """With a mark in each id, each time and each longer text, where a copy's number will go."""
    if isinstance(value, dict):
        return {name: _marked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_marked(each) for each in value]
    if isinstance(value, str) and key in _ID_KEYS:
        return value + _MARK
    if isinstance(value, str) and key == "timestamp" and _IN_MILLISECONDS.fullmatch(value):
        return f"{value[:-4]}{_MILLISECONDS}Z"
    if isinstance(value, str) and (space := value.find(" ", _PROSE_FROM)) > 0:
        return f"{value[:space]} {_MARK}{value[space:]}"
    return value
