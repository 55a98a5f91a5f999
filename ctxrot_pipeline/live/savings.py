"""What a manager tells its caller about its work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Savings:
    """Sums over all of a manager's calls. Tokens are estimated, at four characters to one."""

    calls: int = 0
    sent_tokens: int = 0
    # What the same calls would have read besides, had nothing been edited.
    saved_tokens: int = 0
    # Read and written for summaries, and not taken off `saved_tokens`.
    summary_tokens: int = 0
    cut_messages: int = 0
    dropped_messages: int = 0
    compactions: int = 0
    loop_warnings: int = 0
    loop_stops: int = 0

    @property
    def saved_share(self) -> float:
        return self.saved_tokens / ((self.sent_tokens + self.saved_tokens) or 1)
