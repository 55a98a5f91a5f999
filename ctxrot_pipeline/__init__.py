"""Find context rot in a fleet of LLM agent traces."""

__version__ = "0.1.0"
