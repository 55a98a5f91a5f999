"""The coding agents on this machine, and whether we were tried on the versions that they run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ctxrot_pipeline.cli.readiness import Check
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.core.problems import DOUBTS_ABOUT_USAGE, Code
from ctxrot_pipeline.inputs.files import find_files, kind_suffix
from ctxrot_pipeline.inputs.usual_places import usual_places
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import WholeFile
from ctxrot_pipeline.traces.agents import AGENTS, TriedAgent, version_numbers

# The newest version has written one of the latest files.
_FILES_READ = 5
_TRACE_SUFFIXES = (".jsonl", ".json", ".db")


def agent_checks(config: RunConfig) -> Iterator[Check]:
    places = defaultdict(list)
    for name, path in usual_places():
        places[name].append(path)
    for agent in AGENTS.values():
        if agent.name in places:
            yield _check(agent, places[agent.name], config)


def _check(agent: TriedAgent, places: list[Path], config: RunConfig) -> Check:
    reader = PartReader(config)
    sessions = (each for path in _latest_files(places) for each in reader.sessions(WholeFile(path)))
    versions = [session.agent_version for session in sessions]
    newest = max(filter(None, versions), key=version_numbers, default=None)
    here = newest or ("its traces name no version" if versions else "no session")
    detail = f"Newest here: {here}. Newest tried: {agent.newest_tried}."
    doubts = (p for p in reader.problems if p.code in DOUBTS_ABOUT_USAGE)
    if drift := next((p for p in doubts if p.code is not Code.USAGE_MISMATCH), None):
        return Check(agent.name, False, f"{detail} {drift.message} Upgrade ctxrot-pipeline.")
    if newest and version_numbers(newest) > version_numbers(agent.newest_tried):
        detail += " Yours is newer; a run warns of what it can't read."
    return Check(agent.name, True, detail)


def _latest_files(places: list[Path]) -> list[Path]:
    changed = {}
    for path in find_files(places):
        if isinstance(path, Path) and kind_suffix(path.name) in _TRACE_SUFFIXES:
            with suppress(OSError):
                changed[path] = path.stat().st_mtime
    return sorted(changed, key=changed.__getitem__)[-_FILES_READ:]
