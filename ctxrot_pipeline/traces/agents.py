"""The coding agents whose traces we read, by format, with the newest version that was tried."""

import re
from pathlib import Path

import msgspec

AGENTS_FILE = Path(__file__).with_name("agents.json")


class TriedAgent(msgspec.Struct):
    name: str
    newest_tried: str


AGENTS = msgspec.json.decode(AGENTS_FILE.read_bytes(), type=dict[str, TriedAgent])


def version_numbers(version: str) -> list[int]:
    """The numbers by which versions are sorted. A suffix such as `-alpha.8` is ignored."""
    return [int(number) for number in re.findall(r"\d{1,9}", version.partition("-")[0])]
