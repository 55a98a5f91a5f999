"""Turns a row of the roster into a run."""

from datetime import UTC, datetime, timedelta

from .behaviours import delegation
from .dice import Dice
from .metering import meter
from .model import Quirk, Run, Script
from .roster import Destination, Plan

FIRST_MONDAY = datetime(2026, 10, 5, tzinfo=UTC)
WEEKS = 4
SUCCESS_RATE_HEALTHY = 0.87
SUCCESS_RATE_ROTTING = 0.3


def simulate(plan: Plan, destination: Destination, number: int, seed: int) -> Run:
    # Dice of its own keep a session the same whatever the size of the fleet.
    dice = Dice(f"{seed}/{number}")
    session_id, started_at = dice.hex(12), _working_hour(dice)
    if plan.day is not None:
        started_at = FIRST_MONDAY + timedelta(days=plan.day, hours=started_at.hour)
    success = dice.chance(SUCCESS_RATE_ROTTING if plan.behaviour.rotting else SUCCESS_RATE_HEALTHY)
    harness = plan.harness or destination.format.harness
    scenario = plan.scenario(dice, destination.result_size)

    turns = plan.behaviour.turns(scenario, plan.turns)
    if plan.quirk is Quirk.SUBAGENT:
        turns += [delegation(scenario), *scenario.episode()]
    if plan.quirk not in (Quirk.ERRORED, Quirk.UNFINISHED):
        turns += harness.ending(scenario.answer(success))
    script = Script(scenario.system, scenario.task, tuple(turns), scenario.overhead_tokens)
    return Run(
        number=number,
        id=session_id,
        agent=scenario.agent,
        model=plan.model.name,
        quirk=plan.quirk,
        script=script,
        calls=tuple(meter(script, harness, plan.model, dice, started_at)),
        success=success,
    )


def _working_hour(dice: Dice) -> datetime:
    return FIRST_MONDAY + timedelta(
        weeks=dice.between(0, WEEKS - 1),
        days=dice.between(0, 4),
        hours=dice.between(7, 18),
        milliseconds=dice.between(0, 3_599_999),
    )
