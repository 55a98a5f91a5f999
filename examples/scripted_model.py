"""An OpenAI-compatible server on loopback that answers from a script, in place of a model."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

_OUTPUT_FIELDS = re.compile(r"Your output fields are:\n((?:\d+\. `\w+`.*\n)+)")


@dataclass
class Reply:
    """What to say, whichever way this version of DSPy wants it said."""

    text: str
    tool: str | None = None
    arguments: Json = field(default_factory=dict)
    # Values for named output fields; the others get `text`.
    fields: dict[str, str] = field(default_factory=dict)
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    # In place of the true counts.
    usage: Json | None = None
    # The text is the whole reply, already in the form that was asked for.
    is_whole: bool = False


Script = Callable[[Json], Reply]


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        # Each answered request with its response.
        self.log: list[tuple[Json, Json]] = []
        self.keys: set[str] = set()

    @property
    def api_base(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def serve(script: Script) -> Iterator[ScriptedModel]:
    with ScriptedModel(script) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.add(self.headers.get("Authorization", ""))
        reply = self.server.script(request)
        if reply.status != 200:
            self._send(
                reply.status, json.dumps({"error": {"message": reply.text}}), **reply.headers
            )
            return
        response = _response(request, reply)
        if reply.usage is not None:
            response["usage"] = reply.usage
        self.server.log.append((request, response))
        if request.get("stream"):
            events = [*map(json.dumps, _chunks(response)), "[DONE]"]
            self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
        else:
            self._send(200, json.dumps(response))

    def _send(self, status: int, text: str, kind: str = "application/json", **headers: str) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal for the agent."""


def prompt_tokens(request: Json) -> int:
    return len(json.dumps(request["messages"])) // 4


def _response(request: Json, reply: Reply) -> Json:
    message = _message(request, reply)
    prompt, output = prompt_tokens(request), len(json.dumps(message)) // 4
    reason = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": prompt // 2},
            "completion_tokens_details": {"reasoning_tokens": output // 4},
        },
    }


def _message(request: Json, reply: Reply) -> Json:
    instructions = str(request["messages"][0]["content"])
    listed = _OUTPUT_FIELDS.search(instructions)
    names = re.findall(r"^\d+\. `(\w+)`", listed[1], re.MULTILINE) if listed else []
    values = {**dict.fromkeys(names, reply.text), **reply.fields}
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.is_whole:
        return message
    if names and "[[ ## " in instructions:
        # DSPy 3.1 wants marked fields, the tool call among them.
        values.update(
            next_tool_name=reply.tool or "finish", next_tool_args=json.dumps(reply.arguments)
        )
        parts = [f"[[ ## {name} ## ]]\n{values[name]}" for name in names]
        message["content"] = "\n\n".join([*parts, "[[ ## completed ## ]]"])
    elif names:
        message["content"] = "\n\n".join(f"<{name}>\n{values[name]}\n</{name}>" for name in names)
    if request.get("tools"):
        arguments = reply.arguments if reply.tool else {"answer": reply.text}
        function = {"name": reply.tool or "submit", "arguments": json.dumps(arguments)}
        call_id = f"call_{uuid.uuid4().hex[:8]}"
        message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    return message


def _chunks(response: Json) -> list[Json]:
    (choice,) = response["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": 0, **call} for call in delta["tool_calls"]]
    head = {key: response[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    return [
        {**head, "choices": [{"index": 0, "delta": delta}]},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        {**head, "choices": [], "usage": response["usage"]},
    ]
