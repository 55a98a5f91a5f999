"""The coding agents whose traces we read, by format, with the newest version that was tried."""

from pathlib import Path

import msgspec

AGENTS_FILE = Path(__file__).with_name("agents.json")


class Agent(msgspec.Struct):
    name: str
    newest_tried: str


AGENTS = msgspec.json.decode(AGENTS_FILE.read_bytes(), type=dict[str, Agent])
