"""The standing context: what an agent puts before the conversation, piece by piece.

Each piece is a system message whose first line is a label. The label travels with the text, so an
export keeps it, and it is taken off before the text is counted.
"""

import re
from typing import NamedTuple

import msgspec

SYSTEM_PROMPT = "system prompt"
TOOLS = "tool definitions"
MCP_TOOLS = "MCP tools"
MCP_INSTRUCTIONS = "MCP instructions"
SKILLS = "skills"
MEMORY = "memory files"
SUB_AGENTS = "sub-agent types"
ENVIRONMENT = "environment"
REMINDERS = "reminders"

_PIECES = (SYSTEM_PROMPT, TOOLS, MCP_TOOLS, MCP_INSTRUCTIONS, SKILLS, MEMORY, SUB_AGENTS)
_LABEL = re.compile(rf"<standing ({'|'.join((*_PIECES, ENVIRONMENT, REMINDERS))}): (.*)>\n")


class Label(NamedTuple):
    piece: str
    # The tool, server, skill, file or type of sub-agent, where the piece has several.
    item: str | None = None


def labelled(label: Label, text: str) -> str:
    return f"<standing {label.piece}: {' '.join((label.item or '').splitlines())}>\n{text}"


def split_label(text: str) -> tuple[Label | None, str]:
    found = _LABEL.match(text)
    return (Label(found[1], found[2] or None), text[found.end() :]) if found else (None, text)


def definition_text(definition: object) -> str:
    """A tool's definition, in one spelling however the trace was saved."""
    return msgspec.json.encode(definition, order="sorted").decode()


def tool_label(name: str) -> Label:
    """An MCP tool is named `mcp__SERVER__TOOL`, and is switched on and off with its server."""
    prefix, _, rest = name.partition("__")
    return Label(MCP_TOOLS, rest.partition("__")[0]) if prefix == "mcp" else Label(TOOLS, name)


def server_label(server: str) -> Label:
    """With the server's name spelled as it is in the names of its tools."""
    return Label(MCP_INSTRUCTIONS, re.sub(r"[^\w-]", "_", server, flags=re.ASCII))
