"""A private copy of a bucket's objects, in which only new and changed ones are downloaded."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from ctxrot_pipeline.core.files import PRIVATE_FILE, make_private, remove
from ctxrot_pipeline.core.problems import Code, Location, Problem
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.copies import InputRoots, Source, copy_in
from ctxrot_pipeline.inputs.files import SQLITE_SIDECARS, is_clutter
from ctxrot_pipeline.runtime.buckets import (
    cause_of,
    error_code,
    explaining,
    open_storage,
    require_driver,
    transfer_all,
)

# These are about one object. Any other error would meet the rest too, and so stops the run.
_OF_ONE_OBJECT = ("AccessDenied", "403", "InvalidObjectState", "NoSuchKey", "FileNotFoundError")
_ATTEMPTS = 3

Info = dict[str, Any]


@dataclass(frozen=True)
class _Object:
    storage: Any
    info: Info
    copy: Source
    # The store whose log or journal this is, which is read with that store and not by itself.
    sidecar_of: str | None

    @property
    def marker(self) -> Path:
        """It holds the version that was downloaded, and exists only while the copy is whole."""
        return self.copy.path.with_suffix(".etag")


def mirrored(
    inputs: Sequence[Path], folder: Path, published: str | None = None
) -> list[Source | Problem]:
    """The objects under those inputs that are URLs. All else in the folder is cleared away."""
    objects: dict[str, _Object] = {}
    for path in inputs:
        if url := url_of(path):
            # A report that is published within an input is no trace.
            is_within = published and published in InputRoots([path])
            left_out = InputRoots([Path(published)] if published and is_within else [])
            objects |= {o.copy.name: o for o in _listed(url, folder) if o.copy.name not in left_out}
    if not objects:
        remove(folder)
        return []
    make_private(folder)
    wanted = {path for each in objects.values() for path in (each.copy.path, each.marker)}
    for path in set(folder.iterdir()) - wanted:
        remove(path)
    missing = [each for each in objects.values() if not _is_current(each)]
    faults = {fault.location.file: fault for fault in transfer_all(_fetch, missing) if fault}
    return [
        faults.get(name, each.copy)
        for name, each in objects.items()
        if name in faults or not each.sidecar_of
    ]


def _listed(url: str, folder: Path) -> list[_Object]:
    require_driver(url)
    with explaining(f"{url} can't be listed"):
        storage, root = open_storage(url)
        found: dict[str, Info] = storage.find(root, detail=True)
    scheme, objects = url.partition(":")[0], []
    for key, info in sorted(found.items()):
        # A console makes an empty object for each folder.
        is_folder = info["type"] != "file" or key.endswith("/")
        if is_folder or any(map(is_clutter, key.removeprefix(root).split("/"))):
            continue
        name, (base, _, ending) = f"{scheme}://{key}", key.rpartition("-")
        store = f"{scheme}://{base}" if key.endswith(SQLITE_SIDECARS) and base in found else None
        path = Path(f"{copy_in(folder, store)}-{ending}") if store else copy_in(folder, name)
        objects.append(_Object(storage, info | {"name": key}, Source(path, name), store))
    return objects


def _version(info: Info) -> bytes:
    return f"{info.get('ETag') or info.get('etag') or _modified(info)} {info['size']}".encode()


def _modified(info: Info) -> datetime | None:
    times = (info.get(key) for key in ("LastModified", "last_modified", "mtime"))
    return next((each for each in times if isinstance(each, datetime)), None)


def _is_current(each: _Object) -> bool:
    with suppress(OSError):
        is_whole = each.copy.path.stat().st_size == each.info["size"]
        return is_whole and each.marker.read_bytes() == _version(each.info)
    return False


def _fetch(each: _Object) -> Problem | None:
    each.marker.unlink(missing_ok=True)
    each.copy.path.unlink(missing_ok=True)
    problem = partial(Problem, Location(each.copy.name), Code.UNREADABLE_FILE)
    sequel = "No report was made; the next run goes on from the objects that arrived."
    with explaining(f"{each.copy.name} can't be downloaded", sequel):
        try:
            info = _download(each)
        except OSError as error:
            if error_code(error) not in _OF_ONE_OBJECT:
                raise
            return problem(f"The object can't be read: {cause_of(error)}.")
    if info is None:
        return problem("The object can't be read: it changed during each download.")
    each.marker.write_bytes(_version(info))
    return None


def _download(each: _Object) -> Info | None:
    """An object that was replaced meanwhile may have come in parts of two versions."""
    info, draft = each.info, each.copy.path.with_suffix(".part")
    try:
        for _ in range(_ATTEMPTS):
            each.storage.get_file(each.info["name"], str(draft))
            if draft.stat().st_size == info["size"]:
                draft.chmod(PRIVATE_FILE)
                if modified := _modified(info):
                    # How long a file is kept counts from this.
                    os.utime(draft, (modified.timestamp(),) * 2)
                draft.replace(each.copy.path)
                return info
            info = each.storage.info(each.info["name"])
        return None
    finally:
        draft.unlink(missing_ok=True)
