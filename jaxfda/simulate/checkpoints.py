"""A study's checkpoint: a versioned JSON file of each cell's moments, replaced atomically."""

import contextlib
import glob
import json
import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxfda._runtime.fingerprints import digest_text
from jaxfda._runtime.workers import Workers
from jaxfda.simulate.moments import Moments

_FORMAT, _VERSION = "jaxfda study checkpoint", 1
_SAVE_INTERVAL_SECONDS = 2.0
_ABANDONED_AFTER_SECONDS = 60
_MAX_SAVING_FRACTION = 0.02
"""A large file is saved less often, so that saving takes at most this fraction of the time."""


class CellId(NamedTuple):
    """What a stored cell must match."""

    factors: str
    digest: str
    """Of the operations and constants of the study's function in this cell."""


class Checkpoint:
    """The stored cells of a study. Cells that the current design lacks are kept."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        key_digest: str,
        edges: tuple[float, ...],
        workers: Workers,
    ) -> None:
        """Read the file if it exists, and raise `ValueError` if it is another study's."""
        self.path, self._is_writer = Path(path).expanduser().resolve(), workers.is_main_host
        if self.path.is_dir():
            raise ValueError(f"checkpoint must name a file, but {str(self.path)!r} is a directory")
        self._header = {"key": key_digest, "edges": list(edges)}
        # A cell has several records after a run with a lower n than it had reached.
        self._records: dict[tuple[CellId, int], Moments] = {}
        self._current: dict[CellId, Moments] = {}
        self._resumed: set[tuple[CellId, int]] = set()
        self._next_save_time, self._file_state = 0.0, self._get_file_state()
        content = self.path.read_bytes() if self._is_writer and self._file_state else None
        if workers.host_count > 1:
            content = _broadcast_bytes(content)
        if content is not None:
            self._read_records(content)

    @property
    def cells(self) -> list[CellId]:
        return list(dict.fromkeys(cell for cell, _ in self._records))

    def create_error(self, reason: str) -> ValueError:
        return ValueError(
            f"checkpoint {str(self.path)!r} {reason}. It was left unchanged: "
            "pass another path, or delete it to start again"
        )

    def resume_cell(self, cell: CellId, n: int) -> Moments | None:
        """Return the cell's longest stored run of at most `n` replicates."""
        counts = [count for stored, count in self._records if stored == cell and count <= n]
        if not counts:
            return None
        self._current[cell] = self._records[cell, max(counts)]
        self._resumed.add((cell, max(counts)))
        return self._current[cell]

    def update_cell(self, cell: CellId, moments: Moments) -> None:
        """Record a cell's progress, and save the file if that is due."""
        self._current[cell] = moments
        if time.monotonic() >= self._next_save_time:
            self.save()

    @contextlib.contextmanager
    def autosave(self) -> Iterator[None]:
        """Save on entry, which tests the path, and on any exit, SIGTERM included."""

        def save_and_terminate(*_: Any) -> None:
            try:
                self.save()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)

        self.save()
        if self._is_writer:
            _remove_abandoned_files(self.path)
        with contextlib.ExitStack() as stack:
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                signal.signal(signal.SIGTERM, save_and_terminate)
                stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            stack.callback(self.save)
            yield

    def save(self) -> None:
        start = time.monotonic()
        if self._is_writer:
            if self._get_file_state() not in (self._file_state, None):
                # Another process shares the file, as the jobs of an array do.
                self._read_records(self.path.read_bytes())
            current = {(cell, moments.n): moments for cell, moments in self._current.items()}
            kept = {at: moments for at, moments in self._records.items() if at not in self._resumed}
            self._records, self._resumed = kept | current, self._resumed | set(current)
            self._file_state = _replace_file(self.path, self._encode())
        duration = time.monotonic() - start
        self._next_save_time = start + max(_SAVE_INTERVAL_SECONDS, duration / _MAX_SAVING_FRACTION)

    def _get_file_state(self) -> tuple[int, int] | None:
        return _identify_file(self.path.stat()) if self.path.exists() else None

    def _encode(self) -> str:
        cells = [
            cell._asdict() | jax.tree.map(lambda x: np.asarray(x).tolist(), moments._asdict())
            for (cell, _), moments in self._records.items()
        ]
        study = self._header | {"cells": cells}
        checksum = digest_text(json.dumps(study))
        return json.dumps({"format": _FORMAT, "version": _VERSION, "sha256": checksum} | study)

    def _read_records(self, content: bytes) -> None:
        try:
            study = dict(json.loads(content))
            file_format, version, checksum = map(study.pop, ("format", "version", "sha256"))
        except (ValueError, TypeError, KeyError):
            raise self.create_error("is damaged, or is not a study's checkpoint") from None
        if file_format == _FORMAT and version != _VERSION:
            raise self.create_error(
                f"has version {version}, and this jaxfda reads version {_VERSION}"
            )
        if file_format != _FORMAT or checksum != digest_text(json.dumps(study)):
            raise self.create_error("is damaged: its checksum doesn't match its content")
        if study["key"] != self._header["key"]:
            raise self.create_error("was written with another key")
        if study["edges"] != self._header["edges"]:
            raise self.create_error(f"has edges {study['edges']}, not {self._header['edges']}")
        for record in study["cells"]:
            moments = Moments(
                n=record["n"],
                finite_count=np.array(record["finite_count"], np.int64),
                mean=np.array(record["mean"], np.float64),
                squares=np.array(record["squares"], np.float64),
                below=np.array(record["below"], np.int64),
            )
            self._records[CellId(record["factors"], record["digest"]), moments.n] = moments


def _identify_file(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns


def _replace_file(path: Path, text: str) -> tuple[int, int]:
    """Write a file so that a crash leaves either its old or its new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        state = _identify_file(temporary.stat())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return state


def _remove_abandoned_files(path: Path) -> None:
    """Remove the temporary files of runs that were killed while saving."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.tmp"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - temporary.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                temporary.unlink()


def _broadcast_bytes(content: bytes | None) -> bytes | None:
    """Return the first host's `content` on every host, since they may share no file system."""
    size = int(multihost_utils.broadcast_one_to_all(-1 if content is None else len(content)))
    if size <= 0:
        return None if size else b""
    data = np.frombuffer(content or bytes(size), np.uint8)
    return bytes(np.asarray(multihost_utils.broadcast_one_to_all(data), np.uint8))
