"""Write down the versions that passed, for `doctor`, the advice and the docs."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from ctxrot_pipeline.policies.levers import WORKED_FILE, agents
from ctxrot_pipeline.traces.agents import AGENTS_FILE, version_numbers

FORMATS_PAGE = Path(__file__).parents[2] / "docs" / "formats.md"


def note_tried(agent: str, version: str) -> None:
    agents = json.loads(AGENTS_FILE.read_text())
    agents[agent]["newest_tried"] = version
    AGENTS_FILE.write_text(json.dumps(agents, indent=2) + "\n")
    FORMATS_PAGE.write_text(with_version(FORMATS_PAGE.read_text(), agent, version))


def with_version(page: str, agent: str, version: str) -> str:
    """The newest version is the one that ends the third cell of the agent's row."""
    row = rf"^(\| `{agent}` \|[^|]*\|[^|]*?)\d[\w.-]*(?= \|)"
    page, count = re.subn(row, lambda found: found[1] + version, page, flags=re.MULTILINE)
    if count != 1:
        raise ValueError(f"{FORMATS_PAGE} has no row for {agent} that ends its versions with one.")
    return page


def note_worked_earlier(agent: str, version: str, settings: Iterable[str]) -> None:
    """Before a lever's `since`, its setting has some other effect, which doesn't count."""
    worked, numbers = json.loads(WORKED_FILE.read_text()), version_numbers(version)
    own, since = worked[agent], {each.setting: each.since for each in agents()[agent].levers}
    for setting in own.keys() & set(settings):
        if version_numbers(since[setting]) <= numbers < version_numbers(own[setting]):
            own[setting] = version
    WORKED_FILE.write_text(json.dumps(worked, indent=2, sort_keys=True) + "\n")


def note_worked(agent: str, version: str, settings: Iterable[str]) -> None:
    """A setting keeps the version in which it first worked, for as long as it does."""
    worked = json.loads(WORKED_FILE.read_text())
    earlier = worked.get(agent, {})
    worked[agent] = {setting: earlier.get(setting, version) for setting in settings}
    WORKED_FILE.write_text(json.dumps(worked, indent=2, sort_keys=True) + "\n")
