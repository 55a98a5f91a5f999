"""Comparing two runs, and the checks that fail a CI job."""
