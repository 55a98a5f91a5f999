"""Taking over the last run's tables and figures, when nothing that they come from has changed."""

import hashlib
import mmap
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import xxhash

from ctxrot_pipeline.config import GateSettings, RunConfig
from ctxrot_pipeline.core.tables import collected
from ctxrot_pipeline.llm.tokens import TokenCounter
from ctxrot_pipeline.runtime.cache.memo import Memo, digest
from ctxrot_pipeline.runtime.cache.segments import Cached
from ctxrot_pipeline.stages.fleet.outcomes import Outcomes
from ctxrot_pipeline.stages.fleet.summary import Summary
from ctxrot_pipeline.stages.fleet.table_files import TableFiles
from ctxrot_pipeline.stages.read.stage import Read


class _Made(msgspec.Struct):
    figures: Summary
    made_by: str
    # Of each table's file.
    checksums: dict[str, str]
    aliases: dict[str, dict[str, str]]


@dataclass(frozen=True)
class LastFleet:
    memo: Memo
    key: int
    files: TableFiles

    def taken_over(self) -> Summary | None:
        """Its figures, with its tables staged for this run. None if they must be made again."""
        if not (stored := self.memo.get(self.key)):
            return None
        made, space = msgspec.msgpack.decode(stored, type=_Made), self.files.workspace
        for name, checksum in made.checksums.items():
            if not _copied(space.output / "tables" / name, space.tables / name, checksum):
                return None
            _restamp(space.tables / name, made.figures.run_id or "", space.run_id)
        for name in made.checksums:
            self.files.write_csv(Path(name).stem)
        self.files.aliases.shown.update(made.aliases)
        self.files.made_by = made.made_by
        return replace(made.figures, run_id=space.run_id)

    def remember(self, figures: Summary) -> None:
        tables = self.files.workspace.tables.glob("*.parquet")
        checksums = {path.name: _checksum(path) for path in tables}
        made = _Made(figures, self.files.made_by, checksums, self.files.aliases.shown)
        self.memo.put(self.key, msgspec.msgpack.encode(made))
        self.memo.save()


def fleet_key(
    read: Read, ledger: Cached, outcomes: Outcomes, counter: TokenCounter, config: RunConfig
) -> int:
    """It stands for all that the fleet's tables and figures are made from, apart from the code."""
    editions = collected(read.cached.scan("counts").select("edition")).to_series().sort()
    # The gate is applied afresh by every run.
    settings = replace(config, gate=GateSettings(), fresh=False, workers=None)
    return digest(
        read.order, editions.to_list(), sorted(ledger.units()), outcomes, repr((counter, settings))
    )


def _copied(source: Path, target: Path, checksum: str) -> bool:
    """The published file is the user's, who may have changed or removed it."""
    try:
        shutil.copyfile(source, target)
    except OSError:
        return False
    return _checksum(target) == checksum


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _restamp(path: Path, old_id: str, new_id: str) -> None:
    """The id lies in the file's footer as plain text, and all ids are of one length."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = data.rfind(old_id.encode())
        data[start : start + len(old_id)] = new_id.encode()
