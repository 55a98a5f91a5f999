"""BaseAgent's policy: cap each result, prune old ones near the limit, and then summarise."""

from dataclasses import dataclass
from typing import Literal

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.config.declaring import Count, CountOrZero
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.base import Memory, Policy, ShareAboveZero, Steps, usable
from ctxrot_pipeline.policies.context import Context, Cut, SummaryWanted
from ctxrot_pipeline.policies.simple import cap_results


@dataclass(frozen=True, kw_only=True)
class BaseAgent(Policy):
    # The window of a model that has none.
    model_context_limit: Count = 200_000
    output_token_max: CountOrZero = 32_000
    auto_compact_threshold: ShareAboveZero = 0.85
    prune_protect: CountOrZero = 40_000
    prune_minimum: CountOrZero = 20_000
    protect_last_turns: CountOrZero = 2
    # With user messages as turns, a run with one task is all protected.
    turn: Literal["user", "step"] = "user"
    max_output_tokens: Count = 2_500
    summary_max_tokens: Count = 4_096
    message_tokens: CountOrZero = 4
    image_tokens: CountOrZero = 1_000

    def needs_summaries(self) -> bool:
        return True

    def estimate(self, context: Context) -> int:
        extras = self.message_tokens * len(context.items) + self.image_tokens * context.images
        return context.tokens() + extras

    def room(self, window: int | None) -> int:
        return usable(window or self.model_context_limit, self.output_token_max)

    def before_call(self, context: Context, memory: Memory) -> Steps | None:
        cap_results(context, self.max_output_tokens)
        window = context.window or self.model_context_limit
        trigger = self.room(window) * self.auto_compact_threshold
        if self.estimate(context) <= trigger:
            return None
        self._prune(context)
        # In a small window, a summary of the usual length would itself be over the trigger.
        length = min(self.summary_max_tokens, max(int(trigger / 4), 1))
        # If the kept messages fill the trigger, each result would be summarised before it is read.
        kept = context.kept_tokens()
        trigger = max(trigger, kept + min(trigger, window - kept) / 2)
        if self.estimate(context) > trigger and context.can_compact(len(context.items)):
            return self._summarise(context, length)
        return None

    def _prune(self, context: Context) -> None:
        turn_role = "user" if self.turn == "user" else "assistant"
        turns = passed = 0
        doomed: dict[int, int] = {}
        for index in reversed(range(len(context.items))):
            item = context.items[index]
            turns += item.role == turn_role
            if turns >= self.protect_last_turns and item.role == "tool" and not item.cleared:
                passed += (tokens := item.characters // CHARACTERS_PER_TOKEN)
                if passed > self.prune_protect:
                    doomed[index] = tokens
        if sum(doomed.values()) > self.prune_minimum:
            for index in doomed:
                context.shorten(index, Cut.ALL)

    def _summarise(self, context: Context, length: int) -> Steps:
        end = len(context.items)
        # Without a summary nothing at all would be left, so the history stays for another try.
        if summary := (yield SummaryWanted(end, length)):
            context.compact(end, notices.SUMMARY_OPENING + summary)
