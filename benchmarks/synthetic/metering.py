"""Plays a script against a model, giving each turn its tokens, cost and times."""

from datetime import datetime, timedelta

from .dice import Dice
from .harnesses import NATIVE, Harness
from .model import Call, Script
from .providers import Model

CHARACTERS_PER_TOKEN = 4
CACHE_LIFETIME = timedelta(minutes=5)
CACHE_MISS_RATE = 0.02


def tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def meter(
    script: Script,
    harness: Harness,
    model: Model,
    dice: Dice,
    clock: datetime,
    parent_id: str | None = None,
) -> list[Call]:
    """The calls of a thread and of its helpers, in the order in which they were made."""
    calls: list[Call] = []
    characters = len(harness.system(script)) + len(harness.task(script))
    cached_tokens = 0
    for index, turn in enumerate(script.turns):
        call_id, reply = dice.hex(32), harness.reply(turn)
        context = harness.overhead_tokens(script) + tokens(characters)
        reusable = 0 if dice.chance(CACHE_MISS_RATE) else cached_tokens
        usage = model.usage(context, tokens(len(reply)), reusable)
        latency = dice.between(400, 1500) + usage.output * 15 + context // 40
        replied_at = ended_at = clock + timedelta(milliseconds=latency)

        helper_calls: list[Call] = []
        for helper in turn.helpers:
            helper_calls += meter(helper, NATIVE, model, dice, ended_at, call_id)
            ended_at = helper_calls[-1].ended_at
        if turn.action:
            ended_at += timedelta(
                seconds=turn.action.wait_seconds, milliseconds=dice.between(30, 2500)
            )
        prompt = script.task if parent_id and index == 0 else ""
        cost = model.cost(usage)
        calls.append(
            Call(call_id, turn, reply, usage, cost, clock, replied_at, ended_at, parent_id, prompt)
        )
        calls += helper_calls

        pause = dice.between(8_000, 360_000) if turn.user_reply else dice.between(5, 40)
        next_start = ended_at + timedelta(milliseconds=pause)
        cached_tokens = context if next_start - clock < CACHE_LIFETIME else 0
        characters += len(harness.history(turn, index))
        clock = next_start
    return calls
