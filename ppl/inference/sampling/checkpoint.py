"""A run's state and draws in one SQLite file. docs/internals.md defines the format."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppl.errors import CheckpointError, OptionError
from ppl.inference.optimisation.metric import Metric
from ppl.inference.sampling import packing, warmup
from ppl.inference.sampling.state import Chain, ChainState, Segment
from ppl.messages.source import warn

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"pplc")
_TABLE = (
    "CREATE TABLE records (kind TEXT, chain INT, start INT, body BLOB, sha256 TEXT, PRIMARY KEY (kind, chain, start))"
)


class Checkpoint:
    """Holds the file's lock until it is closed. Nothing is written before `begin` or `save`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise OptionError(f"checkpoint must be a file's path, such as 'run.sqlite', but is {path!r}.")
        self.path = Path(path).expanduser().absolute()
        if self.path.is_dir() or str(path).endswith(os.sep) or not self.path.parent.is_dir():
            raise CheckpointError(f"checkpoint must name a file in a folder that exists, but is {str(path)!r}.")
        self._metrics: dict[int, Metric] = {}  # the latest saved, per chain
        self._iterations: dict[int, int] = {}  # saved so far, per chain
        self._vanished = False
        with self._explaining():
            self._database = sqlite3.connect(self.path, timeout=0.5, isolation_level=None)

    def close(self) -> None:
        self._database.close()

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {str(self.path)!r} {reason}. It was left as it is; to start afresh, use another path."
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_BUSY":
                raise self.refusal("is in use by another run") from error
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
                raise CheckpointError(
                    f"The checkpoint {str(self.path)!r} cannot be written ({error}). What it held is safe: make room "
                    "on its disk or mend its permissions, then make the same call to resume."
                ) from error
            raise self.refusal(f"is damaged, or is no checkpoint ({error})") from error

    def run(self) -> dict[str, Any] | None:
        """The description of the run that the file holds, or None if it is new."""
        with self._explaining():
            self._database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
            application, version = (
                self._database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
            )
            if not self.path.stat().st_size:
                return None
            if application != _APPLICATION_ID:
                raise self.refusal("is damaged, or is no checkpoint")
            if not 1 <= version <= VERSION:
                raise self.refusal(f"has format version {version}, and this release reads up to {VERSION}; upgrade ppl")
            if self._database.execute("PRAGMA integrity_check").fetchone()[0] != "ok":
                raise self.refusal("is damaged (its tables are inconsistent)")
            for kind, chain, start, body, digest in self._database.execute("SELECT * FROM records"):
                if not isinstance(body, bytes) or digest != _digest(kind, chain, start, body):
                    raise self.refusal("is damaged (a record fails its checksum)")
            return json.loads(self._only("run", 0))

    def begin(self, run: Mapping[str, object]) -> None:
        setup = [f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {VERSION}", _TABLE]
        self._write([("run", 0, 0, json.dumps(run).encode())], setup)

    def save(self, chain: int, state: ChainState, segments: list[Segment]) -> None:
        """One transaction, which appends the new draws and replaces the chain's state."""
        if not self._vanished and not self.path.exists():
            self._vanished = True
            warn(f"The checkpoint {str(self.path)!r} was moved or deleted. Sampling goes on, unsaved.", UserWarning)
        start = segments[0].start if segments else state.iteration
        if self._vanished or start != self._iterations.get(chain, 0):  # after a failed save, this would leave a gap
            return
        records = [("state", chain, 0, packing.packed(packing.changing_part(state)))]
        refitted = chain not in self._metrics or not np.array_equal(self._metrics[chain].scale, state.metric.scale)
        if refitted:
            records.append(("metric", chain, 0, packing.packed(packing.lasting_part(state))))
        for segment in segments:
            records.append(("draws", chain, segment.start, packing.packed(packing.segment_arrays(segment))))
        self._write(records)
        self._metrics[chain], self._iterations[chain] = state.metric, state.iteration

    def load(self, chain: int) -> Chain:
        loaded, iteration = Chain(), 0
        if not self._read("state", chain) and not self._read("draws", chain):
            return loaded
        state = packing.state_from(
            packing.unpacked(self._only("state", chain)) | packing.unpacked(self._only("metric", chain))
        )
        history = state.history
        for start, body in self._read("draws", chain):
            segment = packing.segment_from(start, packing.unpacked(body))
            if start != iteration:
                break
            iteration += len(segment.positions)
            history = warmup.remembered(history, segment) if state.iteration < state.warmup else history
            loaded.record(None, [segment])
        if iteration != state.iteration:
            raise self.refusal("is damaged (draws are missing)")
        loaded.state, self._iterations[chain] = replace(state, history=history), iteration
        return loaded

    def _read(self, kind: str, chain: int) -> list[tuple[int, bytes]]:
        with self._explaining():
            query = "SELECT start, body FROM records WHERE kind = ? AND chain = ? ORDER BY start"
            return self._database.execute(query, (kind, chain)).fetchall()

    def _only(self, kind: str, chain: int) -> bytes:
        if not (found := self._read(kind, chain)):
            raise self.refusal(f"is damaged (its {kind} record is missing)")
        return found[0][1]

    def _write(self, records: list[tuple[str, int, int, bytes]], setup: list[str] | None = None) -> None:
        with self._explaining(), self._database:
            for statement in ["BEGIN", *(setup or ())]:
                self._database.execute(statement)
            self._database.executemany(
                "REPLACE INTO records VALUES (?, ?, ?, ?, ?)", [(*r, _digest(*r)) for r in records]
            )


def _digest(kind: str, chain: int, start: int, body: bytes) -> str:
    return hashlib.sha256(f"{kind} {chain} {start} ".encode() + body).hexdigest()
