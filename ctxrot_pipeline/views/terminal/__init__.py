"""Laying the views out as lines of a terminal."""
