"""What each cached stage depends on: settings, our own code, and libraries."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec

from ctxrot_pipeline.cache.memo import digest
from ctxrot_pipeline.config import RunConfig
from ctxrot_pipeline.schema_files import load_schema

_PACKAGE = Path(__file__).parent.parent
# The first stage that each can affect. What is not listed counts for reading, and so for all.
_FIRST_AFFECTS = {
    **dict.fromkeys(("ledger", "findings", "catalog.py", "prices.py", "kinds.py"), "diagnose"),
    **dict.fromkeys(("replay", "policies"), "replay"),
    **dict.fromkeys(("report", "gate", "summary.py"), "report"),
    **dict.fromkeys(("cli", "flow", "deep", "live", "export", "recorder", "version.py"), None),
}
_LIBRARIES = {
    "read": ("polars", "tokie", "rapidfuzz", "msgspec", "jsonschema-rs"),
    "diagnose": ("genai-prices", "tzdata"),
    "replay": (),
    "report": ("altair", "vl-convert-python"),
}
_THRESHOLDS_OF_READING = ("briefing_bytes", "placeholder_factor")
_THRESHOLDS_OF_THE_FLEET = ("rot_curve_", "compare_", "policy_")


@dataclass(frozen=True)
class Versions:
    read: int
    diagnose: int
    replay: int
    report: int


def stage_versions(config: RunConfig, vocabulary: Path | None) -> Versions:
    thresholds = asdict(config.thresholds)
    read = digest(
        code_version("read"),
        vocabulary and vocabulary.read_bytes(),
        replace(config.limits, excerpt_bytes=0, tokenizer_wait_seconds=0),
        config.tools,
        config.replay.enabled,
        [thresholds[name] for name in _THRESHOLDS_OF_READING],
    )
    diagnose = digest(
        read,
        code_version("diagnose"),
        _plain(
            [
                each
                for each in thresholds.items()
                if not each[0].startswith(_THRESHOLDS_OF_THE_FLEET)
            ]
        ),
        _plain(config.models),
        config.context_window,
        config.timezone,
    )
    return Versions(
        read,
        diagnose,
        digest(diagnose, code_version("replay"), _plain(config.replay)),
        digest(code_version("read"), code_version("report"), config.redaction),
    )


@cache
def code_version(stage: str) -> int:
    """From the source itself, so that a release redoes only the stages that it changed."""
    own = (each for each in _PACKAGE.iterdir() if _FIRST_AFFECTS.get(each.name, "read") == stage)
    schemas = ("opentraces-0.3.0", "opentraces-0.3.0-ctxrot") if stage == "read" else ()
    return digest(
        [path.read_bytes() for path in sorted(_sources(own))],
        [version(library) for library in _LIBRARIES[stage]],
        [load_schema(name) for name in schemas],
    )


def _plain(settings: object) -> object:
    """Prefect hands back 10.0 for 10."""
    return json.loads(msgspec.json.encode(settings), parse_int=float)


def _sources(places: Iterable[Path]) -> Iterable[Path]:
    for place in places:
        yield from [place] if place.suffix == ".py" else place.rglob("*.py")
