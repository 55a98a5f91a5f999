"""Stage 6: what moved between two sets of sessions, and the gate that holds a run to it."""
