"""Try each coding agent's latest release: do we read it rightly, and do its levers work?

Needs Linux, with `unshare`, `ip`, npm and a current Node.js. Only npm uses the network, and no real
model is called. The versions that pass are written into the package and docs/formats.md; run
`python -m docs.generate` afterwards. It exits with 1 if a check fails or a lever does nothing.
"""

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.quality import print_table
from benchmarks.reruns import readers, savings, versions
from benchmarks.reruns.clis import CLIS, RerunError, install
from benchmarks.reruns.savings import Outcome
from benchmarks.reruns.session import recording_in
from ctxrot_pipeline.policies.levers import agents

_READER_TITLES = ("Agent", "Calls", "Checks passed")
_SAVING_TITLES = ("Agent", "Setting", "Input tokens", "Saved", "Predicted", "Error in input tokens")


@dataclass
class Results:
    readers: list[tuple[object, ...]] = field(default_factory=list)
    savings: list[tuple[object, ...]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def check_reader(agent: str, folder: Path, results: Results) -> None:
    recording, checks = recording_in(folder), readers.checks(agent, folder)
    name, failed = f"{agent} {recording.version}", [c for c in checks if c.expected != c.found]
    passed = f"{len(checks) - len(failed)} of {len(checks)}"
    results.readers.append((name, len(recording.calls), passed))
    results.failures += (
        f"{name}. {each.subject}: expected {each.expected}, found {each.found}." for each in failed
    )
    if not failed:
        versions.note_tried(agent, recording.version)


def check_levers(agent: str, folder: Path, results: Results) -> None:
    version = recording_in(folder / savings.DEFAULT).version
    name, outcomes = f"{agent} {version}", list(savings.outcomes(agent, folder))
    results.savings += ((name, f"`{each.setting}`", *_cells(each)) for each in outcomes)
    results.failures += (
        f"{name}. {each.setting} had no effect." for each in outcomes if not each.took_effect
    )
    worked = (each.setting.partition("=")[0] for each in outcomes if each.took_effect)
    versions.note_worked(agent, version, worked)


def _cells(outcome: Outcome) -> tuple[str, ...]:
    default, measured, predicted = outcome.default, outcome.measured, outcome.predicted
    if default is None or measured is None or predicted is None:
        return ("It took effect" if outcome.took_effect else "No effect", "n/a", "n/a", "n/a")
    saved = (f"{1 - tokens / default:.1%}" for tokens in (measured, predicted))
    return (f"{measured:,}", *saved, f"{predicted / measured - 1:+z.1%}")


def try_older_release(agent: str, release: str, folder: Path, results: Results) -> None:
    """Only the levers that are advised. One may well be missing from it, so nothing fails."""
    installed_in, logs = (folder / "npm" / f"{agent}-{release}").resolve(), folder / agent / release
    install(CLIS[agent], installed_in, release)
    levers = [each.setting for each in agents()[agent].levers if each.values]
    advised = [each for each in CLIS[agent].settings if each.partition("=")[0] in levers]
    savings.rerun(agent, installed_in, logs, advised)
    outcomes = list(savings.outcomes(agent, logs, advised))
    results.savings += ((f"{agent} {release}", f"`{o.setting}`", *_cells(o)) for o in outcomes)
    worked = (each.setting.partition("=")[0] for each in outcomes if each.took_effect)
    versions.note_worked_earlier(agent, release, worked)


def try_agent(agent: str, options: argparse.Namespace, results: Results) -> None:
    if options.release:
        try_older_release(agent, options.release, options.folder, results)
        return
    installed_in = (options.folder / "npm" / agent).resolve()
    repair, logs = (options.folder / agent / name for name in ("repair", "logs"))
    if not options.check_only:
        install(CLIS[agent], installed_in)
        readers.rerun(agent, installed_in, repair)
    check_reader(agent, repair, results)
    if CLIS[agent].settings and not options.no_levers:
        if not options.check_only:
            savings.rerun(agent, installed_in, logs)
        check_levers(agent, logs, results)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the CLIs, their traces and their requests")
    parser.add_argument("--agent", action="append", choices=CLIS, help="default: all")
    parser.add_argument("--no-levers", action="store_true", help="try only the readers")
    parser.add_argument("--check-only", action="store_true", help="use the folder's earlier runs")
    parser.add_argument("--release", help="try only the levers, in this older release of --agent")
    options, results = parser.parse_args(), Results()
    for agent in options.agent or CLIS:
        try:
            try_agent(agent, options, results)
        except RerunError as error:
            results.failures.append(f"{agent}. {error}")
    print_table(_READER_TITLES, results.readers)
    if results.savings:
        print_table(_SAVING_TITLES, results.savings)
    if results.failures:
        sys.exit("\n".join(["", *results.failures]))


if __name__ == "__main__":
    main()
