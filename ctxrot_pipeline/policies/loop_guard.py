"""When an agent that goes round a loop is warned, and when it is stopped."""

from collections import deque
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Policy
from ctxrot_pipeline.policies.cycles import Cycle, cycle_at_the_end


class Exchange(NamedTuple):
    """The tool calls of one reply, with their results."""

    # Equal where the same calls gave the same results. None if that is unknown.
    identity: Hashable | None
    tool: str
    waits: bool
    writes: bool


class GuardVerdict(Enum):
    GO_ON = auto()
    WARN = auto()
    STOP = auto()


class LoopGuard:
    """Watches one conversation. It warns of a loop, and stops one that goes round once more."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._latest: deque[Exchange] = deque(
            maxlen=policy.longest_cycle * (policy.loop_repeats + 1)
        )
        # The steps in the loop that the last verdict found, or 0.
        self._period = 0

    def add(self, action: Exchange) -> None:
        self._latest.append(action)

    def start_afresh(self) -> None:
        """Doing something again because the user asks for it is no loop."""
        self._latest.clear()

    def verdict(self) -> GuardVerdict:
        """On the call that is about to be made."""
        loop, warned_of = self._loop(), self._period
        self._period = loop.period if loop else 0
        if loop and loop.times > self._policy.loop_repeats:
            return GuardVerdict.STOP
        return GuardVerdict.WARN if loop and loop.period != warned_of else GuardVerdict.GO_ON

    def would_stop(self) -> bool:
        return bool((loop := self._loop()) and loop.times > self._policy.loop_repeats)

    def goes_round(self, action: Exchange) -> bool:
        """Whether the action is the next of the loop that the last verdict found."""
        return action.identity == self._latest[-self._period].identity

    def warning(self) -> str:
        return notices.LOOPING.format(times=self._policy.loop_repeats)

    def tools(self) -> list[str]:
        return list(dict.fromkeys(each.tool for each in list(self._latest)[-self._period :]))

    def _loop(self) -> Cycle | None:
        policy, identities = self._policy, [each.identity for each in self._latest]
        cycle = cycle_at_the_end(identities, policy.longest_cycle, policy.loop_repeats)
        actions = list(self._latest)[cycle.start :] if cycle else []
        is_polling = any(each.waits for each in actions) and not any(a.writes for a in actions)
        is_allowed = any(each.tool in policy.repeatable_tools for each in actions)
        return None if is_polling or is_allowed else cycle
