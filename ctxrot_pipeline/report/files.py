"""Rendering the report's files. Trace text passes through `shown` or `literal`, always."""

import re
from pathlib import Path

import jinja2
import msgspec

from ctxrot_pipeline.display import printable, printable_lines
from ctxrot_pipeline.report.model import Report
from ctxrot_pipeline.workspace import CHARTS_FOLDER, SUMMARY_FILE

_LONGEST_SHOWN = 300
_UNSAFE_IN_CODE_SPAN = re.compile(r"[`|\\<\[]")
_ACTIVE_IN_PROSE = re.compile(r"[\\`*_\[\]<>|~&#@$]|:(?=\S)|(?<=www)\.")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def write_report(report: Report, folder: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=lambda name: name is not None and ".html" in name,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        shown=shown, literal=markdown_literal, prose=markdown_prose, lines=printable_lines
    )
    for name in ("report.html", "report.md"):
        text = templates.get_template(f"{name}.jinja").render(report=report, charts=CHARTS_FOLDER)
        (folder / name).write_bytes(text.encode())
    (folder / CHARTS_FOLDER).mkdir(exist_ok=True)
    for section in report.sections:
        for chart in section.charts:
            (folder / CHARTS_FOLDER / chart.file_name).write_bytes(chart.svg.encode())
    summary = msgspec.json.format(msgspec.json.encode(report.summary))
    (folder / SUMMARY_FILE).write_bytes(summary + b"\n")


def shown(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…")


def markdown_prose(text: str) -> str:
    """As plain text, with whatever could start markup or a link made an entity."""
    return _ACTIVE_IN_PROSE.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def markdown_literal(text: str) -> str:
    """As code, where GitHub makes no links or mentions, and where it can't end a table cell."""
    text = shown(text)
    if text.strip() and not _UNSAFE_IN_CODE_SPAN.search(text):
        return f"`{text}`"
    return f"<code>{_PUNCTUATION.sub(lambda match: f'&#{ord(match[0])};', text)}</code>"
