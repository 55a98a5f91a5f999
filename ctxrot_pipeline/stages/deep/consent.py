"""What the person who starts a deep analysis gives to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxrot_pipeline.stages.deep.plan import Plan


@dataclass(frozen=True)
class Consent:
    """A key and an approval. They are kept apart from the settings, which Prefect stores."""

    api_key: str | None = field(default=None, repr=False)
    # Shows the plan, and says whether to carry it out. A dry run ignores the answer.
    approves: Callable[["Plan"], bool] = field(default=lambda plan: True)
