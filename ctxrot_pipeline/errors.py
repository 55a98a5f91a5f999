"""The one exception that reaches users as a sentence instead of a traceback."""


class UsageError(Exception):
    """The job can't be done as asked: a missing path, a bad option, nothing readable."""
