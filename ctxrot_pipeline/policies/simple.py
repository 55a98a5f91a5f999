"""The simple policies: masking old tool results, capping large ones, and cutting nothing."""

from dataclasses import dataclass

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN
from ctxrot_pipeline.config.declaring import Count, CountOrZero
from ctxrot_pipeline.policies.base import Memory, Policy, new_results_over
from ctxrot_pipeline.policies.context import Context, Cut


@dataclass(frozen=True, kw_only=True)
class Mask(Policy):
    keep: CountOrZero = 10
    # How many old results gather before they go. Each masking voids the cache after the first.
    batch: Count = 1

    def before_call(self, context: Context, memory: Memory) -> None:
        remaining = context.whole_results
        if remaining < self.keep + self.batch:
            return
        old, index, was_read = remaining - self.keep, len(context.items), False
        while remaining:
            index -= 1
            item = context.items[index]
            if item.role == "tool" and not item.cleared:
                # A result that no reply has followed is one that the model has yet to read.
                if remaining <= old and was_read:
                    context.shorten(index, Cut.ALL)
                remaining -= 1
            elif item.role == "assistant":
                was_read = True


@dataclass(frozen=True, kw_only=True)
class CapOutputs(Policy):
    max_output_tokens: Count = 2_500

    def before_call(self, context: Context, memory: Memory) -> None:
        cap_results(context, self.max_output_tokens)


@dataclass(frozen=True, kw_only=True)
class KeepAll(Policy):
    """Cuts nothing. It carries the settings that every policy has, such as the loop guard."""

    def before_call(self, context: Context, memory: Memory) -> None:
        return None


def cap_results(context: Context, tokens: int) -> None:
    limit = tokens * CHARACTERS_PER_TOKEN
    for index in new_results_over(context, limit):
        context.shorten(index, Cut.MIDDLE, limit)
