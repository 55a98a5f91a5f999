"""A session as one line of JSONL."""

import os

import msgspec

from ctxrot_pipeline.config import ExportFormat
from ctxrot_pipeline.privacy.redaction import Redactor
from ctxrot_pipeline.privacy.redaction.homes import without_homes
from ctxrot_pipeline.traces.formats.ctxrot.writer import native_record
from ctxrot_pipeline.traces.formats.opentraces.writer import opentraces_record
from ctxrot_pipeline.traces.model import Session

_BUILDERS = {ExportFormat.OPENTRACES: opentraces_record, ExportFormat.CTXROT: native_record}
# Legal inside JSON strings, but many tools take them for the end of a line.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def export_line(
    session: Session, export_format: ExportFormat, redactor: Redactor | None = None
) -> bytes:
    record = _BUILDERS[export_format](session)
    line = msgspec.json.encode(redactor.value(record) if redactor else record)
    if redactor:
        own = os.path.expanduser("~")  # noqa: PTH111 - Path.home raises where there is none
        line = without_homes(line.decode(), [session.working_directory], own).encode()
    for character in _LINE_BREAKS:
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"
