"""The formats that a run recognises, the most specific first."""

from collections.abc import Sequence
from typing import Any

from ctxrot_pipeline.core.plugins import blamed
from ctxrot_pipeline.traces.formats import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    inspect_ai,
    langfuse,
    langsmith,
    message_list,
    mini_swe_agent,
    mlflow,
    opencode,
    tau_bench,
)
from ctxrot_pipeline.traces.formats.ctxrot import native as ctxrot_native
from ctxrot_pipeline.traces.formats.opentraces import (
    own_exports as opentraces_export,
    reader as opentraces,
)
from ctxrot_pipeline.traces.formats.otel import reader as otel
from ctxrot_pipeline.traces.reader import Reader

READERS: tuple[Reader, ...] = (
    claude_code.READER,
    atif.READER,
    otel.READER,
    codex.READER,
    gemini_cli.READER,
    opencode.READER,
    mlflow.READER,
    langfuse.READER,
    langsmith.READER,
    inspect_ai.READER,
    ctxrot_native.READER,
    mini_swe_agent.READER,
    tau_bench.READER,
    opentraces_export.READER,
    opentraces.READER,
    message_list.READER,
    message_list.TRANSCRIPT_READER,
)
DATABASES = (mlflow.DATABASE, opencode.DATABASE)


def reader_for(value: Any, added: Sequence[Reader] = ()) -> Reader | None:
    """Plug-ins are asked first, and only about JSON objects."""
    for reader in added if isinstance(value, dict) else ():
        with blamed(f"The reader {reader.format}"):
            if reader.recognises(value):
                return reader
    for reader in READERS:
        if reader.recognises(value):
            return reader
    return None
