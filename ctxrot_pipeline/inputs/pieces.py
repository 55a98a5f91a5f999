"""Sessions that lie in several files: a parent and its sub-agents, or a run and its sequels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Piece:
    """One file's part of a session. Pieces with one `key` are joined."""

    key: str
    # Equal for copies of this piece.
    digest: str
    # The lowest describes the session.
    order: int = 0
    # The thread that this piece's main thread is in the whole session, if another.
    thread: str | None = None
    # Files that this one names as its sequel (with None) or as its sub-agent (with a thread).
    claims: tuple[tuple[str, str | None], ...] = ()


def follow_claims(pieces: Sequence[tuple[str, Piece]]) -> list[Piece]:
    """Given each piece with its file, move those that are claimed under their claimant."""
    claimants = {
        plain_file(claimed): (index, thread)
        for index, (_, piece) in enumerate(pieces)
        for claimed, thread in piece.claims
    }
    placed = []
    for index, (_, piece) in enumerate(pieces):
        chain, thread = [index], None
        while (claim := claimants.get(plain_file(pieces[chain[-1]][0]))) and claim[0] not in chain:
            chain.append(claim[0])
            thread = thread or claim[1]
        if len(chain) > 1:
            piece = replace(
                piece, key=pieces[chain[-1]][1].key, order=len(chain) - 1, thread=thread
            )
        placed.append(replace(piece, claims=()))
    return placed


def missing_files(pieces: Sequence[tuple[str, Piece]]) -> list[tuple[str, str]]:
    """Each file that names one that is not among these, with that name."""
    present = {plain_file(file) for file, _ in pieces}
    claims = ((file, claimed) for file, piece in pieces for claimed, _ in piece.claims)
    return [(file, claimed) for file, claimed in claims if plain_file(claimed) not in present]


def plain_file(file: str) -> str:
    """A file is still the one that was named after it has been compressed."""
    return re.sub(r"\.(gz|zst|bz2|xz)$", "", file)
