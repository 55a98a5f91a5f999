"""The run of `one_run.py`, as Copilot CLI, Pi, Qwen Code and OpenCode 2 write it."""

import json
from functools import partial

from tests.traces.formats.databases import write_database
from tests.traces.formats.one_run import FOLDER, MODEL, START, TASK, TURNS, at


def copilot_event(kind, seconds=0, agent=None, **data):
    return {"type": kind, "data": data, "timestamp": at(seconds), "agentId": agent}


def copilot_turn(turn, agent=None, has_usage=True):
    now = turn.number * 10
    usage = {"model": MODEL, "inputTokens": turn.context, "cacheReadTokens": turn.cached}
    usage |= {"outputTokens": turn.output, "reasoningTokens": turn.reasoning, "cost": 1.0}
    usage |= {"maxPromptTokens": 128_000, "apiCallId": f"r{turn.number}"}
    calls = [{"toolCallId": turn.id, "name": turn.tool, "arguments": turn.arguments}]
    reply = {"content": turn.text, "apiCallId": f"r{turn.number}"}
    reply["toolRequests"] = calls if turn.tool else []
    lines = [copilot_event("session.usage_record", now, agent, usage=usage)] if has_usage else []
    lines.append(copilot_event("assistant.message", now, agent, **reply))
    if turn.tool:
        result = {"content": turn.result, "detailedContent": "Only the user sees this."}
        ending = {"error": {"message": turn.result}} if turn.failed else {"result": result}
        ending |= {"toolCallId": turn.id, "success": not turn.failed}
        lines.append(copilot_event("tool.execution_complete", now, agent, **ending))
    return lines


def copilot(turns=TURNS, has_usage=True):
    start = {"sessionId": "main", "copilotVersion": "1.0.7", "startTime": at(0)}
    return [
        copilot_event("session.start", selectedModel=MODEL, context={"cwd": FOLDER}, **start),
        copilot_event("user.message", content=TASK),
        *(line for turn in turns for line in copilot_turn(turn, has_usage=has_usage)),
    ]


def pi_entry(id, parent, kind="message", seconds=0, **fields):
    return {"type": kind, "id": id, "parentId": parent, "timestamp": at(seconds), **fields}


def pi_usage(turn):
    usage = {"input": turn.context - turn.cached, "cacheRead": turn.cached, "cacheWrite": 0}
    usage |= {"output": turn.output, "reasoning": turn.reasoning, "totalTokens": turn.total}
    return usage | {"cost": {"input": 0, "total": 0}}


def pi_turn(turn, parent):
    """The reply's id is `a` and the turn's number, and the result's `t` and that number."""
    call = {"type": "toolCall", "id": turn.id, "name": turn.tool, "arguments": turn.arguments}
    content = [{"type": "text", "text": turn.text}, *([call] if turn.tool else [])]
    reply = {"role": "assistant", "content": content, "model": MODEL, "usage": pi_usage(turn)}
    result = {"role": "toolResult", "toolCallId": turn.id, "isError": turn.failed}
    result["content"] = [{"type": "text", "text": turn.result}]
    number = turn.number
    return [
        pi_entry(f"a{number}", parent, seconds=number * 10, message=reply),
        *([pi_entry(f"t{number}", f"a{number}", message=result)] if turn.tool else []),
    ]


def pi(turns=TURNS, **header):
    lines = [
        {"type": "session", "id": "main", "timestamp": at(0), "cwd": FOLDER, **header},
        pi_entry("u", None, message={"role": "user", "content": TASK}),
    ]
    for turn in turns:
        lines += pi_turn(turn, lines[-1]["id"])
    return lines


def qwen_record(kind, seconds=0, **fields):
    return {"type": kind, "sessionId": "main", "timestamp": at(seconds), "cwd": FOLDER, **fields}


def qwen_log(turn, **more):
    event = {
        "event.name": "qwen-code.api_response",
        "model": MODEL,
    }
    event["response_id"] = f"q{turn.number}"
    event |= {"input_token_count": turn.context, "cached_content_token_count": turn.cached}
    event |= {"output_token_count": turn.output, "thoughts_token_count": turn.reasoning}
    payload = {"uiEvent": event | {"total_token_count": turn.total, **more}}
    return qwen_record("system", turn.number * 10, subtype="ui_telemetry", systemPayload=payload)


def qwen_turn(turn, model=MODEL):
    usage = {"promptTokenCount": turn.context, "cachedContentTokenCount": turn.cached}
    usage |= {"candidatesTokenCount": turn.output, "thoughtsTokenCount": turn.reasoning}
    usage["totalTokenCount"] = turn.total
    call = {"functionCall": {"id": turn.id, "name": turn.tool, "args": turn.arguments}}
    reply = {"role": "model", "parts": [{"text": turn.text}, *([call] if turn.tool else [])]}
    now = turn.number * 10
    lines = [qwen_record("assistant", now, model=model, message=reply, usageMetadata=usage)]
    if turn.tool:
        response = {"error" if turn.failed else "output": turn.result}
        answer = {"functionResponse": {"id": turn.id, "name": turn.tool, "response": response}}
        lines.append(qwen_record("tool_result", now, message={"role": "user", "parts": [answer]}))
    return lines


def qwen_prompt(text=TASK):
    return qwen_record(
        "user", version="0.20.1", message={"role": "user", "parts": [{"text": text}]}
    )


def chained(records):
    return [
        {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, **record}
        for n, record in enumerate(records)
    ]


def qwen(turns=TURNS, then=()):
    lines = [line for turn in turns for line in (qwen_log(turn), *qwen_turn(turn))]
    return chained([qwen_prompt(), *lines, *then])


def milliseconds(seconds):
    return int((START.timestamp() + seconds) * 1000)


def opencode_2_tokens(turn):
    tokens = {"input": turn.context - turn.cached, "cache": {"read": turn.cached, "write": 0}}
    return tokens | {"output": turn.output - turn.reasoning, "reasoning": turn.reasoning}


def opencode_2(turns=TURNS, id="ses_main", **info):
    messages = [{"id": f"{id}-u", "type": "user", "text": TASK}]
    for turn in turns:
        state = {"status": "completed", "content": [{"type": "text", "text": turn.result}]}
        if turn.failed:
            state = {"status": "error", "error": {"message": turn.result}}
        tool = {"type": "tool", "id": turn.id, "name": turn.tool}
        tool["state"] = state | {"input": turn.arguments}
        reply = {"id": f"{id}-{turn.number}", "type": "assistant", "finish": "stop"}
        reply |= {"time": {"created": milliseconds(turn.number * 10)}, "model": {"id": MODEL}}
        reply["content"] = [{"type": "text", "text": turn.text}, *([tool] if turn.tool else [])]
        messages.append(reply | {"tokens": opencode_2_tokens(turn)})
    described = {"id": id, "location": {"directory": FOLDER}, "time": {"created": milliseconds(0)}}
    return [{"info": described | info, "messages": messages}]


def opencode_2_database(path, exports=None, **other_tables):
    sessions, messages = [], []
    for export in exports or opencode_2():
        info = export["info"]
        row = {"id": info["id"], "parent_id": info.get("parentID"), "directory": FOLDER}
        sessions.append(row | {"version": "2.1.0", "time_created": info["time"]["created"]})
        for seq, message in enumerate(export["messages"]):
            data = {key: value for key, value in message.items() if key not in ("id", "type")}
            row = {"id": message["id"], "session_id": info["id"], "type": message["type"]}
            messages.append(row | {"seq": seq, "data": json.dumps(data)})
    return write_database(path, session_v2=sessions, session_message=messages, **other_tables)


RECORDS = {
    "copilot-cli": copilot,
    "pi": pi,
    "qwen-code": qwen,
    "opencode-2": partial(opencode_2, id="ses_2"),
}
