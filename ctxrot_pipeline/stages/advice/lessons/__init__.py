"""Lessons: causes that recur in a repository, the line that stops each, and whether it has."""
