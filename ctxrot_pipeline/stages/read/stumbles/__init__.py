"""Stumbles: single failures, blocks and typed instructions. One that recurs is a lesson."""
