"""Keeping what earlier runs left in an output folder as private as the latest run is."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ctxrot_pipeline.config import NAMED_TOKENIZERS, RunConfig
from ctxrot_pipeline.core.files import make_private, write_atomically
from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.privacy.no_content import numbered_inputs, without_paths
from ctxrot_pipeline.runtime.cache.folders import private_folder
from ctxrot_pipeline.runtime.cache.memo import digest
from ctxrot_pipeline.runtime.publishing import forget_previous_run
from ctxrot_pipeline.runtime.workspace import DIAGNOSES_FOLDER, HISTORY_FOLDER, Workspace


def diagnoses_folder(config: RunConfig) -> Path:
    """Where saved diagnoses belong under these settings. Any in the other place are moved there.

    They quote the traces, so under --no-content they lie outside the output folder. They were
    paid for, so they are never deleted.
    """
    shared, private = _places_of_diagnoses(config)
    target, other = (shared, private) if config.shows_text else (private, shared)
    if not config.shows_text:
        make_private(private.parent.parent)
    for path in other.glob("*.json"):
        target.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target / path.name)
    with suppress(OSError):
        other.rmdir()
    return target


def saved_diagnoses_folder(config: RunConfig) -> Path | None:
    """Where the last run left them, if there are any. Nothing is moved."""
    return next((each for each in _places_of_diagnoses(config) if any(each.glob("*.json"))), None)


def _places_of_diagnoses(config: RunConfig) -> tuple[Path, Path]:
    return config.output / DIAGNOSES_FOLDER, private_folder(config) / DIAGNOSES_FOLDER


def screen_earlier_output(workspace: Workspace, config: RunConfig) -> None:
    """The history is gone through only when the settings for privacy have changed."""
    diagnoses_folder(config)
    note = workspace.own / "screened"
    # The patterns may be secrets themselves, so only their number is noted.
    redaction = config.redaction.enabled, len(config.redaction.patterns)
    settings = f"{digest(__version__, redaction, config.shows_text):016x}".encode()
    if note.is_file() and note.read_bytes() == settings:
        return
    forget_previous_run(workspace)
    redact = partial(config.redaction.redactor().text, is_id=True)
    for path in (workspace.output / HISTORY_FOLDER).glob("[0-9]*.json"):
        # A file that is no summary of ours is left alone.
        with suppress(ValueError, LookupError, TypeError):
            summary = json.loads(path.read_bytes())
            allowed = summary if config.shows_text else _without_text(summary)
            screened = _with_texts_changed(allowed, redact)
            if screened != summary:
                write_atomically(path, json.dumps(screened, indent=2).encode() + b"\n")
    write_atomically(note, settings)


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts_changed(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _without_text(summary: dict[str, Any]) -> Any:
    """All its figures stay, and so does the advice that a later run may check."""
    inputs = numbered_inputs(len(summary["inputs"]))
    if summary["inputs"] == inputs:
        return summary
    name = summary["tokenizer"]["name"]
    tokenizer = {"name": name if name in NAMED_TOKENIZERS else "tokenizer.json"}
    screened = summary | {"inputs": inputs, "tokenizer": tokenizer | {"fallback_reason": None}}
    if advice := summary.get("advice"):
        # Advice from findings names programs and files in its own words.
        replayed = (item for item in advice if item["basis"] != "findings")
        screened["advice"] = [
            item | {"example": None, "repository": None, "unused": []} for item in replayed
        ]
    if lessons := summary.get("lessons"):
        hidden = dict.fromkeys(("repository", "example", "worked", "rule", "model_says"))
        screened["lessons"] = [each | hidden | {"places": []} for each in lessons]
    if windows := summary.get("windows"):
        drivers = [each for each in windows["drivers"] if each["kind"] == "part"]
        screened["windows"] = windows | {"drivers": drivers}
    if deep := summary.get("deep"):
        screened["deep"] = deep | {"stopped": deep["stopped"] and "The reason is left out."}
    # A local model's name is a path.
    return _with_texts_changed(screened, without_paths)
