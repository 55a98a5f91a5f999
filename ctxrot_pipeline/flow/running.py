"""The body of the flow. Prefect pickles a flow's globals, which a context variable can't be."""

from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial

from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.examination import Caller
from ctxrot_pipeline.flow.announcing import announce
from ctxrot_pipeline.flow.cluster import dask_executor
from ctxrot_pipeline.flow.executor import PrefectExecutor
from ctxrot_pipeline.pipeline import RunResult, checked, pipeline

# Not a parameter, since the server stores those.
_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def attend(caller: Caller) -> None:
    _caller.set(caller)


def run_and_announce(config: RunConfig) -> RunResult:
    config = checked(config)
    with ExitStack() as stack:
        executor = stack.enter_context(dask_executor(config)) if config.dask else PrefectExecutor()
        result = pipeline(config, executor, _caller.get())
    executor.run("announce", partial(announce, result, config.budget))
    return result
