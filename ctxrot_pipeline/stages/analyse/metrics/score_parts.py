"""The components of `rot_score`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScorePart:
    name: str
    points: int
    # The share at which it earns all its points.
    full_at: float
    meaning: str

    @property
    def column(self) -> str:
        return f"{self.name}_points"


SCORE_PARTS = (
    ScorePart("trouble", 70, 1.0, "the user's objections, and failures that last or return"),
    ScorePart("loops", 35, 0.25, "steps that repeat an action and get the same result"),
    ScorePart("errors", 20, 0.4, "steps that fail"),
    ScorePart("repetition", 15, 0.4, "replies that say the same again, or next to nothing"),
)
