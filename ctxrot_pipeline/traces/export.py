"""A session as one line of JSONL."""

import os
import re

import msgspec

from ctxrot_pipeline.config import ExportFormat
from ctxrot_pipeline.privacy.redaction import REDACTED, Redactor
from ctxrot_pipeline.privacy.redaction.homes import dashed_secrets, without_homes
from ctxrot_pipeline.traces.formats.ctxrot.writer import native_record
from ctxrot_pipeline.traces.formats.opentraces.writer import opentraces_record
from ctxrot_pipeline.traces.model import Session

# These are legal inside JSON strings, but they drive terminals or pass for the end of a line.
_ACTIVE = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def export_line(
    session: Session,
    export_format: ExportFormat,
    redactor: Redactor | None = None,
    task: str | None = None,
) -> bytes:
    is_native = export_format is ExportFormat.CTXROT
    record = native_record(session) if is_native else opentraces_record(session, task)
    line = msgspec.json.encode(redactor.value(record) if redactor else record).decode()
    if redactor:
        own = os.path.expanduser("~")  # noqa: PTH111 - Path.home raises where there is none
        for spelling in dashed_secrets(session.working_directory or "", redactor.text):
            line = line.replace(spelling, REDACTED)
        line = without_homes(line, [session.working_directory], own)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", line).encode() + b"\n"
