"""Codex: its rollouts, the history that they replay, and the scripts that run its tools."""
