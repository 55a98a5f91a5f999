"""The JSON formats that a run recognises, the most specific first."""

from typing import Any

from ctxrot_pipeline.readers import (
    atif,
    claude_code,
    ctxrot_native,
    message_list,
    mini_swe_agent,
    opentraces,
    opentraces_export,
    otel,
    tau_bench,
)
from ctxrot_pipeline.readers.base import RecordReader, TranscriptReader

READERS: tuple[RecordReader | TranscriptReader, ...] = (
    claude_code.READER,
    atif.READER,
    otel.READER,
    ctxrot_native.READER,
    mini_swe_agent.READER,
    tau_bench.READER,
    opentraces_export.READER,
    opentraces.READER,
    message_list.READER,
    message_list.TRANSCRIPT_READER,
)


def reader_for(value: Any) -> RecordReader | TranscriptReader | None:
    return next((reader for reader in READERS if reader.recognises(value)), None)
