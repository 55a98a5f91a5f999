"""Finding plug-ins, telling when one has changed, and naming one that fails."""

import io
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.privacy.redaction import Redactor

# Each group of entry points, with what belongs in it. Those classes name their `plugin_group`.
_GROUPS = {"readers": "RecordReader or TranscriptReader", "findings": "Kind", "policies": "Policy"}
_OTHERS = {*sys.stdlib_module_names, "ctxrot_pipeline", "polars", "cloudpickle"}
_LONGEST_MESSAGE = 300


@cache
def installed(group: str) -> dict[str, Any]:
    """What packages offer under the entry points `ctxrot_pipeline.GROUP`, by name."""
    from importlib.metadata import entry_points

    found = {}
    for point in sorted(entry_points(group=f"ctxrot_pipeline.{group}"), key=lambda p: p.name):
        with blamed(f"The plug-in {point.name} ({point.value})"):
            plugin = point.load()
            if getattr(plugin, "plugin_group", None) != group:
                raise TypeError(f"it is no {_GROUPS[group]}")
            found[point.name] = plugin() if isinstance(plugin, type) else plugin
    return found


def plugins(group: str, given: Sequence[Any]) -> list[Any]:
    """The group's plug-ins: those among the given objects, and then the installed ones."""
    for each in given:
        if isinstance(each, type) or not hasattr(each, "plugin_group"):
            raise UsageError(f"{each!r:.80} is no instance of {', '.join(_GROUPS.values())}.")
    own = [each for each in given if each.plugin_group == group]
    return own + [each for each in installed(group).values() if each not in own]


def fingerprint(plugin: object) -> object:
    """Plain data that changes with a plug-in's settings, its code, or its package's files."""
    # Workers get it through cloudpickle too, so this is exactly what they will run.
    import cloudpickle

    modules = set()

    class Recorder(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: object) -> Any:
            modules.add(getattr(each, "__module__", None) or getattr(each, "__name__", ""))
            return super().reducer_override(each)

    with blamed(f"Packing the plug-in {plugin!r:.60} for the workers"):
        Recorder(pickled := io.BytesIO()).dump(plugin)
    names = sorted({str(name).partition(".")[0] for name in modules} - _OTHERS)
    return pickled.getvalue(), [
        (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for package in map(sys.modules.get, names)
        for place in getattr(package, "__path__", [getattr(package, "__file__", None) or "-"])
        for path in sorted([Path(place), *Path(place).rglob("*")])
        if path.is_file() and path.suffix != ".pyc"
    ]


@contextmanager
def blamed(subject: str) -> Iterator[None]:
    """Turn a failure into an error that names its subject, such as "The policy mask"."""
    try:
        yield
    except Exception as error:
        raise UsageError(f"{subject} failed with {failure(error)}.") from error


def failure(error: Exception) -> str:
    """The error's type, the last line that ran in a plug-in's own code, and its message."""
    places = [
        f" at line {line} of {Path(frame.f_code.co_filename).name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OTHERS
    ]
    message = Redactor().text(" ".join(str(error).split()))[:_LONGEST_MESSAGE].removesuffix(".")
    return type(error).__name__ + "".join(places[-1:]) + (f": {message}" if message else "")
