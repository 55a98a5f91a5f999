"""mini-swe-agent trajectories, with actions as fenced blocks (1.x) or as tool calls (2.x)."""

import re
from typing import Any

from ctxrot_pipeline.traces.model import Session, ToolCall
from ctxrot_pipeline.traces.parsing.chat import Chat, chat_session, id_from_place
from ctxrot_pipeline.traces.parsing.chat_content import ChatMessage, ToolResult, parse_message
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.reader import RecordReader, UnusableRecordError

FORMAT = "mini-swe-agent"

# An unclosed block matches too, so that a reply full of them is scanned only once.
_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)[^\S\n]*\n(.*?)(\n```|\Z)", re.DOTALL)
_RETURN_CODE = re.compile(r'\s*(?:<returncode>|\{\s*"returncode": )(-?\d{1,9})')
_TIMEOUT = re.compile(r"The last command <command>")


def _recognises(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    info = value.get("info")
    return str(value.get("trajectory_format")).startswith(FORMAT) or (
        isinstance(info, dict) and "mini_version" in info
    )


def _read(record: Fields) -> Session:
    if not isinstance(record.raw("messages"), list):
        raise UnusableRecordError("it has no array of messages")
    info = record.child("info")
    session_id = record.name("instance_id") or id_from_place(record.location)
    session = chat_session(FORMAT, session_id, record.location, record.value)
    session.agent = FORMAT
    session.model = info.child("config").child("model").name("model_name")
    session.working_directory = info.child("config").child("environment").text("cwd")
    session.terminal_state = info.name("exit_status")
    chat = Chat(session)
    awaits_output = False
    for message in record.children("messages"):
        # The agent's closing note to itself is never sent to the model.
        if message.raw("role") == "exit" or (parsed := parse_message(message)) is None:
            continue
        if parsed.role == "assistant":
            awaits_output = _add_reply(chat, parsed, message)
        else:
            _add_answer(chat, parsed, message, awaits_output)
            awaits_output = False
    return chat.history.finish()


def _add_reply(chat: Chat, reply: ChatMessage, message: Fields) -> bool:
    """Returns whether the next user message is the output of a command in the reply's text."""
    extra = message.child("extra")
    in_text = [] if reply.tool_calls else _commands(reply.text or "", extra)
    reply.tool_calls += (ToolCall("bash", None, {"command": c}, in_text=True) for c in in_text)
    response = extra.child("response") if isinstance(extra.raw("response"), dict) else message
    step = chat.add_reply(reply, message, response)
    step.timestamp = step.timestamp or message.time("timestamp") or extra.time("timestamp")
    step.malformed = not step.tool_calls
    step.fallback_cost_usd = extra.amount("cost")
    return bool(in_text)


def _commands(text: str, extra: Fields) -> list[str]:
    if extra.raw("actions") is not None:
        return [
            command for action in extra.children("actions") if (command := action.text("command"))
        ]
    blocks = [command.strip() for command, closing in _BLOCK.findall(text) if closing]
    # The agent runs nothing unless the reply has exactly one block.
    return blocks if len(blocks) == 1 else []


def _add_answer(chat: Chat, answer: ChatMessage, message: Fields, awaits_output: bool) -> None:
    extra = message.child("extra")
    if extra.raw("response") is not None:
        # 2.x keeps a malformed reply out of the history, but the call was made and billed.
        _add_reply(chat, ChatMessage("assistant"), message)
        chat.history.forget_reply()
    elif awaits_output and not answer.results:
        answer.results.append(ToolResult(None, answer.text))
    for result in answer.results:
        result.error = _has_failed(result.text or "", extra)
        chat.add_result(result, message)
    if not answer.results:
        chat.history.add_text(answer.role, answer.text)


def _has_failed(output: str, extra: Fields) -> bool | None:
    if isinstance(code := extra.raw("returncode"), int):
        return code != 0
    if match := _RETURN_CODE.match(output):
        return int(match[1]) != 0
    return True if _TIMEOUT.match(output) else None


READER = RecordReader(FORMAT, _recognises, _read)
