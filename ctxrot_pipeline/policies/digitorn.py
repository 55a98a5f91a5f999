"""Digitorn's policy: hooks that compact under pressure, capped results, and a last resort."""

from dataclasses import dataclass
from typing import ClassVar

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.config.declaring import Count, CountOrZero
from ctxrot_pipeline.policies import hooks, notices
from ctxrot_pipeline.policies.base import (
    Memory,
    Policy,
    Seconds,
    ShareAboveZero,
    Steps,
    emergency,
    new_results_over,
    usable,
)
from ctxrot_pipeline.policies.context import Context, Cut, SummaryWanted
from ctxrot_pipeline.policies.hooks import CompactContext, Hook, Strategy

_LAST_COMPACTION = "turn of the last compaction"


@dataclass(frozen=True, kw_only=True)
class Digitorn(Policy):
    # 0 takes the model's window.
    max_tokens: CountOrZero = 0
    output_reserved: CountOrZero = 4_096
    strategy: Strategy = "summarize"
    keep_recent: CountOrZero = 10
    compression_trigger: ShareAboveZero = 0.75
    summary_max_tokens: Count = 1_024
    auto_compact: bool = True
    auto_cooldown_seconds: Seconds = 30.0
    cooldown_turns: CountOrZero = 2
    summary_model: str | None = None
    # Live only: that model's address, and the environment variable that holds its key.
    summary_api_base: str | None = None
    summary_key_variable: str | None = None
    summary_result_characters: CountOrZero = 500
    tool_call_tokens: CountOrZero = 150
    result_share: ShareAboveZero = 0.5
    emergency_share: ShareAboveZero = 0.5
    emergency_least_kept: CountOrZero = 4
    hooks: tuple[Hook, ...] = ()

    answers_overflow: ClassVar[bool] = True

    def window(self, models_own: int | None) -> int | None:
        return self.context_window or self.max_tokens or models_own

    def needs_window(self) -> bool:
        return True

    def needs_summaries(self) -> bool:
        actions = (hook.action for hook in self._all_hooks())
        return any(
            isinstance(action, CompactContext) and (action.strategy or self.strategy) == "summarize"
            for action in actions
        )

    def estimate(self, context: Context) -> int:
        return context.tokens() + self.tool_call_tokens * context.tool_calls

    def pressure(self, context: Context) -> float:
        return self.estimate(context) / self.room(context.window)

    def before_call(self, context: Context, memory: Memory) -> Steps | None:
        limit = int(self.room(context.window) * self.result_share) * CHARACTERS_PER_TOKEN
        for index in new_results_over(context, limit):
            context.shorten(index, Cut.END, limit)
        if self.hooks or self.pressure(context) > self.compression_trigger:
            return self._run_hooks(context, memory)
        return None

    def after_overflow(self, context: Context, memory: Memory) -> None:
        keep = max(self.keep_recent // 2, self.emergency_least_kept)
        emergency(context, keep, self.emergency_share, self.room(context.window))
        memory[_LAST_COMPACTION] = context.turn

    def room(self, window: int | None) -> int:
        return usable(window or 1, self.output_reserved)

    def _all_hooks(self) -> tuple[Hook, ...]:
        if not self.auto_compact or any(isinstance(h.action, CompactContext) for h in self.hooks):
            return self.hooks
        condition, action = hooks.ContextPressure(self.compression_trigger), CompactContext()
        return (
            Hook("_auto_compact", condition, action, "turn_start", self.auto_cooldown_seconds),
            *self.hooks,
        )

    def _run_hooks(self, context: Context, memory: Memory) -> Steps:
        """A turn ends when its results are in, which is just before the next one starts."""
        for moment, turn in (("turn_end", context.turn - 1), ("turn_start", context.turn)):
            for number, hook in enumerate(self._all_hooks()):
                if (
                    turn
                    and hook.on == moment
                    and self._holds(hook, context, turn)
                    and not self._is_cooling_down(hook, context, memory.get(number))
                    and self._may_run(hook, context, memory)
                ):
                    yield from self._act(hook, context, memory, turn)
                    memory[number] = context.now

    def _is_cooling_down(self, hook: Hook, context: Context, fired_at: float | None) -> bool:
        if fired_at is None or context.now is None or not hook.cooldown:
            return False
        # Waiting on the clock is pointless once the prompt can't fit.
        is_urgent = isinstance(hook.action, CompactContext) and self.pressure(context) > 1
        return context.now - fired_at < hook.cooldown and not is_urgent

    def _holds(self, hook: Hook, context: Context, turn: int) -> bool:
        match hook.condition:
            case hooks.ContextPressure(threshold):
                return self.pressure(context) > threshold
            case hooks.TurnCount(count):
                return turn == count
            case hooks.ToolCalls(threshold):
                return context.calls_made > threshold
            case hooks.MessageCount(threshold):
                return len(context.items) > threshold
        return True

    def _may_run(self, hook: Hook, context: Context, memory: Memory) -> bool:
        if not isinstance(hook.action, CompactContext):
            return True
        last = memory.get(_LAST_COMPACTION)
        is_rested = last is None or context.turn - last > self.cooldown_turns
        return is_rested and context.can_compact(self._split(hook.action, context))

    def _split(self, action: CompactContext, context: Context) -> int:
        return context.split_point(
            self.keep_recent if action.keep_recent is None else action.keep_recent
        )

    def _act(self, hook: Hook, context: Context, memory: Memory, turn: int) -> Steps:
        match hook.action:
            case CompactContext() as action:
                yield from self._compact(action, context)
                memory[_LAST_COMPACTION] = context.turn
            case hooks.InjectMessage(message, role):
                context.add_note(role, message)
            case hooks.ModuleAction(module, name, params):
                context.call_action(module, name, params)
            case hooks.Log(message):
                values = {
                    "turn": turn,
                    "tokens": self.estimate(context),
                    "messages": len(context.items),
                }
                for key, value in values.items():
                    message = message.replace(f"{{{key}}}", str(value))
                context.announce(message)

    def _compact(self, action: CompactContext, context: Context) -> Steps:
        end, notice = self._split(action, context), notices.DROPPED
        if (action.strategy or self.strategy) == "summarize":
            limit = action.summary_max_tokens or self.summary_max_tokens
            summary = yield SummaryWanted(
                end, limit, self.summary_result_characters, self.summary_model
            )
            notice = notices.SUMMARY_OPENING + summary if summary else notices.SUMMARY_FAILED
        context.compact(end, notice + notices.tool_reminder(context.tool_names))
