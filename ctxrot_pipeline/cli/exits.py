"""The statuses that commands exit with."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import typer

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.terminal.printing import say

CHECK_FAILED = 1
WRONG_USAGE = 2

Arguments = ParamSpec("Arguments")


def exits_on_usage_error(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    @wraps(command)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except UsageError as error:
            say(("Error: ", "bold red"), str(error), error=True)
            raise typer.Exit(WRONG_USAGE) from None

    return guarded
