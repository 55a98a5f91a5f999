"""Copying a finished report to a bucket, and removing what earlier runs left there."""

import re
from pathlib import Path
from typing import Any

import msgspec

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.runtime.buckets import explaining, open_storage, transfer_all
from ctxrot_pipeline.runtime.workspace import CHARTS_FOLDER, SESSIONS_FOLDER, SUMMARY_FILE

FORMAT_VERSION = 1
LIST_FILE = "published.json"

# No other name is ever uploaded or removed, whatever the list at the destination says.
_SHARED = re.compile(
    rf"report\.(html|md)|summary\.json|(tables|{CHARTS_FOLDER}|{SESSIONS_FOLDER})/\w[\w.-]*"
)
# Without its type, a browser would download a page and not show it.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".md": "text/markdown; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}


class _Published(msgspec.Struct):
    format_version: int
    files: list[str] = []


def shared_names(staged: Path) -> list[str]:
    """Taken from the staged run, since the output folder may also hold its owner's files."""
    names = (path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
    return sorted(filter(_SHARED.fullmatch, names))


def upload(output: Path, names: list[str], url: str) -> None:
    """A page goes up after what it refers to, and the summary last."""
    with explaining(f"The report can't be published to {url}", f"It is complete in {output}."):
        storage, root = open_storage(url)
        root = root.rstrip("/")

        def put(name: str) -> None:
            kind = _TYPES.get(Path(name).suffix, "application/octet-stream")
            options = _typed(kind, url)
            storage.put_file(str(output / name), f"{root}/{name}", **options)

        def write_list(files: set[str]) -> None:
            data = msgspec.json.encode(_Published(FORMAT_VERSION, sorted(files)))
            storage.pipe_file(f"{root}/{LIST_FILE}", data)

        def remove(name: str) -> None:
            if storage.exists(f"{root}/{name}"):
                storage.rm_file(f"{root}/{name}")

        if url.startswith("file:"):
            for folder in {Path(root, name).parent for name in names}:
                folder.mkdir(parents=True, exist_ok=True)
        earlier = _earlier(storage, f"{root}/{LIST_FILE}", url)
        # Listed first, so that whatever a broken upload leaves is known for ours.
        write_list(earlier | set(names))
        transfer_all(put, [name for name in names if "/" in name])
        transfer_all(put, [name for name in names if name.startswith("report.")])
        put(SUMMARY_FILE)
        if stale := earlier - set(names):
            transfer_all(remove, stale)
            write_list(set(names))


def _typed(content_type: str, url: str) -> dict[str, Any]:
    """Each bucket's client takes the type under another name."""
    by_scheme: dict[str, dict[str, Any]] = {
        "s3": {"ContentType": content_type},
        "gs": {"content_type": content_type},
        "az": {"content_settings": {"content_type": content_type}},
    }
    return by_scheme.get(url.partition(":")[0], {})


def _earlier(storage: Any, path: str, url: str) -> set[str]:
    try:
        listed = msgspec.json.decode(storage.cat_file(path), type=_Published)
    except FileNotFoundError:
        return set()
    except msgspec.DecodeError:
        listed = None
    if listed is None or listed.format_version > FORMAT_VERSION:
        raise UsageError(
            f"{LIST_FILE} in {url} is another program's or a later release's; "
            "remove it, or choose another --publish."
        )
    return set(filter(_SHARED.fullmatch, listed.files))
