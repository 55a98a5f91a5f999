"""Delivering a digest through Apprise. An address is named by its position, never by its text."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.views.digest.wording import Digest

if TYPE_CHECKING:
    from apprise import Apprise

_NO_ADDRESS = "is no URL that Apprise knows, such as slack://... or json://host/path"


def require_addresses(addresses: Sequence[str]) -> None:
    with _unlogged():
        for number, address in enumerate(addresses, start=1):
            if _client(address) is None:
                raise UsageError(f"The digest's address {number} {_NO_ADDRESS}.")


def send(digest: Digest, addresses: Sequence[str], warn: Callable[[str], None]) -> None:
    for number, address in enumerate(addresses, start=1):
        with _unlogged():
            fault = _fault(digest, address)
        if fault:
            warn(f"The digest was not delivered: address {number} {fault}.")


def _fault(digest: Digest, address: str) -> str | None:
    if (client := _client(address)) is None:
        return _NO_ADDRESS
    # A service's plug-in may raise anything, and that must not fail the run.
    with suppress(Exception):
        # Told that it is plain text, Apprise escapes it for services that take HTML or Markdown.
        if client.notify("\n".join(digest.lines), digest.title, digest.kind, body_format="text"):
            return None
    return "refused it, or could not be reached"


def _client(address: str) -> "Apprise | None":
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="ctxrot-pipeline", image_url_mask="", image_url_logo="")
    with suppress(Exception):
        if (client := Apprise(asset=asset)).add(address):
            return client
    return None


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log the URLs that they are given, or parts of them."""
    loggers = {log: log.propagate for log in map(logging.getLogger, ("apprise", "urllib3"))}
    for logger in loggers:
        logger.propagate = False
    try:
        yield
    finally:
        for logger, propagates in loggers.items():
            logger.propagate = propagates
