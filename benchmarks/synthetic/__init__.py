"""A seeded generator of synthetic agent traces whose right answers are known.

It shares no code with the pipeline, so tests can hold one against the other.
"""

from .fleet import DEFAULT_SEED, DEFAULT_SESSIONS, SessionTruth, write_fleet

__all__ = ["DEFAULT_SEED", "DEFAULT_SESSIONS", "SessionTruth", "write_fleet"]
