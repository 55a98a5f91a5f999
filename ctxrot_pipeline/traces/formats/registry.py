"""The formats that a run recognises, the most specific first."""

from collections.abc import Sequence
from typing import Any

from ctxrot_pipeline.core.plugins import blamed
from ctxrot_pipeline.traces.formats import (
    atif,
    copilot_cli,
    gemini_cli,
    inspect_ai,
    langfuse,
    langsmith,
    message_list,
    mini_swe_agent,
    mlflow,
    pi,
    qwen_code,
    tau_bench,
)
from ctxrot_pipeline.traces.formats.claude_code import reader as claude_code
from ctxrot_pipeline.traces.formats.codex import reader as codex
from ctxrot_pipeline.traces.formats.ctxrot import native as ctxrot_native
from ctxrot_pipeline.traces.formats.opencode import version_1 as opencode_1, version_2 as opencode_2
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
    opencode_2.READER,
    opencode_1.READER,
    copilot_cli.READER,
    pi.READER,
    qwen_code.READER,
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
# The newer first: an upgrade copies the old tables into new ones, and then leaves them alone.
DATABASES = (mlflow.DATABASE, opencode_2.DATABASE, opencode_1.DATABASE)


def reader_for(value: Any, added: Sequence[Reader] = ()) -> Reader | None:
    """Plug-ins are asked first, and only about JSON objects."""
    if isinstance(value, dict):
        for reader in added:
            with blamed(f"The reader {reader.format}"):
                if reader.recognises(value):
                    return reader
    for reader in READERS:
        if reader.recognises(value):
            return reader
    return None
