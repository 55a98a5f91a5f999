"""What every policy has: settings, a step before each call, and a last resort."""

import copyreg
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import msgspec

from ctxrot_pipeline.config import CHARACTERS_PER_TOKEN, Thresholds
from ctxrot_pipeline.config.declaring import Count
from ctxrot_pipeline.policies import notices
from ctxrot_pipeline.policies.context import Context, Cut, SummaryWanted

ShareAboveZero = Annotated[float, msgspec.Meta(gt=0, le=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**9)]
# A policy yields when it needs a summary, and is sent its text, or None if that failed.
Steps = Generator[SummaryWanted, str | None, None]
# What a policy remembers about one conversation.
Memory = dict[Any, Any]

_LEAST_KEPT_CHARACTERS = 400

# A policy from a script reaches the workers with its whole class, and so with these bounds.
copyreg.pickle(msgspec.Meta, lambda m: (partial(msgspec.Meta, **dict(m.__rich_repr__())), ()))


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A subclass adds its settings as fields, and edits the context in `before_call`."""

    # Overrides the model's own window.
    context_window: Count | None = None
    # Live only: the model whose listed window applies, if the program names none.
    model: str | None = None
    # How many of the user's latest requests are kept whole. None keeps them all.
    keep_requests: Count | None = None
    # False keeps none of them, as the originals of BaseAgent and Digitorn do.
    keep_task: bool | None = None
    # Live only: a pattern for the start of each tool result that comes as a user message.
    results_as_user: bool | Annotated[str, msgspec.Meta(min_length=1)] = False
    # Replay only: how long summaries turn out, if shorter than their limit.
    expected_summary_tokens: Count | None = None
    # The loop guard, which works beside whatever the policy cuts.
    stop_loops: bool = False
    loop_repeats: Annotated[int, msgspec.Meta(ge=2, le=1000)] = Thresholds.loop_repeats
    longest_cycle: Annotated[int, msgspec.Meta(ge=1, le=50)] = Thresholds.longest_cycle
    repeatable_tools: tuple[str, ...] = ()

    # Whether answering an overflow is part of the policy, and so of its replay.
    answers_overflow: ClassVar[bool] = False
    plugin_group: ClassVar = "policies"

    def __post_init__(self) -> None:
        if isinstance(self.results_as_user, str):
            try:
                re.compile(self.results_as_user)
            except re.error as error:
                raise ValueError(f"results_as_user is no regular expression ({error})") from None

    def kept_requests(self) -> int | None:
        return 0 if self.keep_task is False else self.keep_requests

    def window(self, models_own: int | None) -> int | None:
        return self.context_window or models_own

    def estimate(self, context: Context) -> int:
        """The context's tokens, as the policy counts them."""
        return context.tokens()

    def room(self, window: int | None) -> int | None:
        """The tokens that the policy lets a context fill."""
        return window

    def needs_window(self) -> bool:
        return False

    def needs_summaries(self) -> bool:
        return False

    def before_call(self, context: Context, memory: Memory) -> Steps | None:
        """Edits the context. The steps, if any, must be run to their end."""
        raise NotImplementedError

    def after_overflow(self, context: Context, memory: Memory) -> None:
        emergency(context, keep=5, share=0.5, room=context.window)


def emergency(context: Context, keep: int, share: float, room: int | None) -> None:
    """Keeps the last `keep` messages, and cuts the longest until `share` of the room is used.

    It calls no model. An overflow shows that the estimate was too low, so the room is taken to be
    no more than the estimate.
    """
    held = context.tokens()
    target = share * min(room or held, held)
    if context.can_compact(end := context.split_point(keep)):
        context.compact(end, notices.DROPPED + notices.tool_reminder(context.tool_names))
    loose = (
        index
        for index, item in enumerate(context.items)
        if item.role in ("tool", "user") and item.source is not None and not item.pinned
    )
    _cut_longest(context, loose, target)


def _cut_longest(context: Context, indexes: Iterable[int], target: float) -> None:
    """Cuts the longest of these items, so that the context holds about `target` tokens."""
    lengths = {index: context.items[index].characters for index in indexes}
    excess = (context.tokens() - target) * CHARACTERS_PER_TOKEN
    level = max(_level(sorted(lengths.values()), excess), _LEAST_KEPT_CHARACTERS)
    for index, length in lengths.items():
        if length > level:
            context.shorten(index, Cut.MIDDLE, level)


def _level(lengths: list[int], excess: float) -> int:
    """The length to which the longest must be cut, so that together they lose `excess`."""
    room = sum(lengths) - excess
    for cut, length in zip(range(len(lengths), 0, -1), lengths, strict=True):
        if length * cut > room:
            return int(room / cut)
        room -= length
    return max(lengths, default=0)


def new_results_over(context: Context, characters: int) -> Iterator[int]:
    items = context.items
    for index in range(context.new_from, len(items)):
        if items[index].characters > characters and items[index].role == "tool":
            yield index


def usable(window: int, reserved: int) -> int:
    """The window less a reserve for output. The usual reserves would fill a small window."""
    return window - min(reserved, window // 2)
