"""Writes a fleet, and says what is true of each of its sessions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .model import Run
from .roster import LESSON, ROSTER, Destination, Plan, assign
from .simulation import simulate
from .writers import Format
from .writers.files import write_text

DEFAULT_SEED = 1
DEFAULT_SESSIONS = sum(len(destination.plans) for destination in (*ROSTER, LESSON))


@dataclass(frozen=True)
class SessionTruth:
    """Counts include sub-agents' calls, and leave out failed calls and superseded generations."""

    session_id: str
    folder: str
    behaviour: str
    rotting: bool
    quirk: str | None
    success: bool | None
    calls: int
    context_tokens: int | None  # Cached tokens included. None where the format has no usage.
    output_tokens: int | None


def write_fleet(
    output: Path, *, sessions: int = DEFAULT_SESSIONS, seed: int = DEFAULT_SEED
) -> list[SessionTruth]:
    """Writes the traces under `output`, replacing files of the same names.

    The faulty records in `invalid-on-purpose` are not sessions of the fleet and have no truth.
    """
    truths: list[SessionTruth] = []

    # Lazy, so that a large fleet need not fit in memory.
    def runs(destination: Destination, plans: list[tuple[int, Plan]]) -> Iterator[Run]:
        for number, plan in plans:
            run = simulate(plan, destination, number, seed)
            truths.append(_truth(run, plan, destination.format))
            yield run

    for destination, plans in assign(sessions).items():
        path = output / destination.format.folder / destination.file_name
        destination.format.write(path, runs(destination, plans))
    _write_outcomes(output / "outcomes.csv", truths)
    return truths


def _truth(run: Run, plan: Plan, format: Format) -> SessionTruth:
    context = sum(call.usage.context for call in run.calls)
    output = sum(call.usage.output for call in run.calls)
    return SessionTruth(
        session_id=format.session_id(run),
        folder=format.folder,
        behaviour=plan.behaviour.name,
        rotting=plan.behaviour.rotting,
        quirk=plan.quirk.name.lower() if plan.quirk else None,
        success=format.success(run),
        calls=len(run.calls),
        context_tokens=context if format.has_usage else None,
        output_tokens=output if format.has_usage else None,
    )


def _write_outcomes(path: Path, truths: list[SessionTruth]) -> None:
    folders = {
        destination.format.folder for destination in ROSTER if destination.format.in_outcomes
    }
    rows = [
        f"{truth.session_id},{str(truth.success).lower()}\n"
        for truth in truths
        if truth.folder in folders
    ]
    write_text(path, ["session_id,success\n", *sorted(rows)])
