"""The person at hand, if a run has one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxrot_pipeline.deep.plan import Plan


@dataclass(frozen=True)
class Caller:
    """What only the person at hand can give, and no stored parameter may hold."""

    api_key: str | None = field(default=None, repr=False)
    approves: Callable[["Plan"], bool] = field(default=lambda plan: True)
