"""A model that plays a task whatever the history holds, and counts what it is sent."""

import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from rapidfuzz.distance import Prefix

from benchmarks.reruns import tasks
from benchmarks.reruns.clis import Cli, Kind, filled
from benchmarks.reruns.tasks import Action
from benchmarks.reruns.wires import WIRES, Counts, Json, Reply, Tool

_READ_BY_THE_MODEL = (
    *("tools", "system", "instructions", "systemInstruction"),
    *("input", "contents", "messages"),
)
_ENVELOPE = (
    *("type", "role", "id", "call_id", "tool_call_id", "tool_use_id"),
    *("thoughtSignature", "cache_control"),
)
_CHARACTERS_A_TOKEN, _REASONING_TOKENS = 4, 7
_LAST_WORDS = "That is all that I found."


@dataclass(frozen=True)
class Call:
    kind: Kind
    counts: Counts
    action: Action | None
    # The number of the latest summary that it read, or 0.
    summary_read: int


class Model:
    def __init__(self, cli: Cli, places: dict[str, str]) -> None:
        self.calls: list[Call] = []
        self.requests: list[Json] = []
        self._cli, self._places = cli, places
        self._to_do: dict[Kind, list[Action]] = {}
        self._last_read: dict[Kind, str] = {}
        self._lock = threading.Lock()

    def plan(self, kind: Kind, actions: Iterable[Action]) -> None:
        """An action is left out if the agent has no tool for it."""
        self._to_do[kind] = [each for each in actions if each.tool in self._cli.tools]

    def has_finished(self, kind: Kind) -> bool:
        return not self._to_do[kind]

    def answer(self, request: Json) -> list[Json]:
        read = _text_read(request)
        with self._lock:
            kind = self._kind(request, read)
            action = self._to_do[kind].pop(0) if self._to_do.get(kind) else None
            content = self._content(kind, action)
            shared = (Prefix.similarity(read, each) for each in self._last_read.values())
            counts = Counts(
                context_tokens=len(read) // _CHARACTERS_A_TOKEN,
                output_tokens=len(str(content)) // _CHARACTERS_A_TOKEN + _REASONING_TOKENS,
                cache_read_tokens=max(shared, default=0) // _CHARACTERS_A_TOKEN,
                reasoning_tokens=_REASONING_TOKENS,
                asks_for_an_hour='"ttl": "1h"' in json.dumps(request),
            )
            self._last_read[kind] = read
            self.requests.append(request)
            summaries = map(int, re.findall(rf"{tasks.SUMMARY_MARK}(\d+)", read))
            self.calls.append(Call(kind, counts, action, max(summaries, default=0)))
            name, streams = request.get("model", ""), bool(request.get("stream"))
            reply = Reply(len(self.calls), name, content, counts, streams)
        return WIRES[self._cli.wire](reply)

    def _kind(self, request: Json, read: str) -> Kind:
        cli = self._cli
        if re.search(cli.asks_for_summary, read):
            return "summary"
        if not _offers_tools(request) or (cli.asks_aside and re.search(cli.asks_aside, read)):
            return "side"
        # The main thread's history has both marks.
        if tasks.MAIN_MARK in read:
            return "main"
        return "sub-agent" if tasks.SUB_AGENT_MARK in read else "side"

    def _content(self, kind: Kind, action: Action | None) -> Tool | str:
        if action is None:
            return tasks.summary(len(self.calls)) if kind == "summary" else _LAST_WORDS
        template = msgspec.json.encode(self._cli.tools[action.tool]).decode()
        return msgspec.json.decode(filled(template, self._places | action.arguments), type=Tool)


@contextmanager
def serving(model: Model) -> Iterator[str]:
    """Yield the address at which the model answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if re.search("count_?tokens", self.path, re.IGNORECASE):
                count = len(_text_read(request)) // _CHARACTERS_A_TOKEN
                self._send(
                    "application/json", json.dumps({"input_tokens": count, "totalTokens": count})
                )
            elif request.get("stream") or "alt=sse" in self.path:
                self._send("text/event-stream", "".join(map(_streamed, model.answer(request))))
            else:
                self._send("application/json", json.dumps(model.answer(request)[0]))

        def _send(self, content_type: str, body: str) -> None:
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _streamed(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    end = "data: [DONE]\n\n" if "choices" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n{end}"


def _offers_tools(request: Json) -> bool:
    """The Responses API also takes them as an item of the input."""
    return any(each.get("tools") for each in (request, *request.get("input", ())))


def _text_read(request: Json) -> str:
    return "".join(_texts([request.get(key) for key in _READ_BY_THE_MODEL]))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _texts([item for key, item in value.items() if key not in _ENVELOPE])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
