"""An MCP server on standard input and output, whose one tool shows a file."""

import json
import sys
from pathlib import Path
from typing import Any

_TOOL = {
    "name": "show",
    "description": "Shows a log.",
    "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}},
}


def _result(method: str, parameters: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "logs", "version": "1"},
        }
    if method == "tools/call":
        text = Path(parameters["arguments"]["path"]).read_text()
        return {"content": [{"type": "text", "text": text}]}
    return {"tools": [_TOOL]} if method == "tools/list" else {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = _result(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
