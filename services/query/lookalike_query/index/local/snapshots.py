"""Saves and loads a local index, so that a restart reads only the catalog entries after the snapshot.

The arrays are already on disk, so a snapshot is one small file with their shapes and the names of the code files.
It is replaced atomically and last, so it describes a complete index after a crash at any point.
"""

import os
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from lookalike.descriptors.base import Descriptor
from lookalike.runtime.serialization import deserialize_value, serialize_value
from lookalike.storage.files.local import write_atomically
from lookalike.storage.repositories.codebooks import CodebookVersion
from lookalike_query.index.local.ivfpq import IvfPqIndex
from lookalike_query.index.local.mmap_arrays import get_layout
from lookalike_query.index.local.writer import LocalIndex

SNAPSHOT_FILE = "snapshot"
FORMAT = 2
CODES_RESAVE_GROWTH_FACTOR = 1.03
"""Code files are large, so they are rewritten only after this much growth. A restart encodes the remaining rows."""


class SnapshotStore:
    """The snapshots of `index`. Use it from one thread at a time, and extend the index's codes only on that thread."""

    def __init__(self, index: LocalIndex) -> None:
        self.index = index
        self._saved_revision: int | None = None
        self._code_files: WeakKeyDictionary[IvfPqIndex, dict[str, Any]] = WeakKeyDictionary()

    def is_current(self) -> bool:
        """Return whether the saved snapshot has the latest revision and sufficiently recent codes."""
        return self._saved_revision == self.index.view.revision and all(
            map(self._has_current_file, self.index.get_codes().values())
        )

    def save_snapshot(self) -> None:
        """Persist the latest view, and delete the code files that the new snapshot does not reference."""
        directory = self.index.directory
        # The codes are read before the view, so that they contain no row that the view lacks.
        codes_by_space = self.index.get_codes()
        view = self.index.view
        code_files = {
            name: self._code_files[codes] if self._has_current_file(codes) else self._write_codes(name, codes)
            for name, codes in codes_by_space.items()
        }
        self.index.array_store.sync_files(view.arrays)
        snapshot = {
            "format": FORMAT,
            "revision": view.revision,
            "layout": get_layout(view.arrays),
            "current": view.record_by_row,
            "sums": {name: list(map(str, total)) for name, total in view.sums.items()},
            "codes": code_files,
        }
        write_atomically(directory / SNAPSHOT_FILE, serialize_value(snapshot))
        self._saved_revision = view.revision
        self._code_files.update({codes_by_space[name]: code_file for name, code_file in code_files.items()})
        referenced_paths = {directory / code_file["file"] for code_file in code_files.values()}
        for path in set(directory.glob("*.codes")) - referenced_paths:
            path.unlink()

    @classmethod
    def load_snapshot(cls, directory: Path, descriptors: Mapping[str, Descriptor]) -> Self:
        """Open the index in `directory`. A missing or corrupt snapshot may raise any exception."""
        snapshot = deserialize_value((directory / SNAPSHOT_FILE).read_bytes())
        if snapshot["format"] != FORMAT:
            raise ValueError(f"The snapshot has format {snapshot['format']}, expected {FORMAT}.")
        index = LocalIndex(directory, descriptors)
        arrays = index.array_store.open_arrays(snapshot["layout"])
        ids = arrays["ids"].tobytes().decode().split("\n")[:-1] if arrays else []
        index.view = replace(
            index.view,
            state=replace(index.view.state, ids=ids, latest_row_by_id=dict(zip(ids, range(len(ids)), strict=True))),
            revision=snapshot["revision"],
            arrays=arrays,
            record_by_row=snapshot["current"],
            sums={name: np.array(list(map(int, total)), np.object_) for name, total in snapshot["sums"].items()},
        )
        snapshots = cls(index)
        snapshots._saved_revision = index.view.revision
        for space in index.view.state.spaces.values():
            if code_file := snapshot["codes"].get(space.name):
                version = CodebookVersion(*code_file["edition"])
                codes = IvfPqIndex.read_file(directory / code_file["file"], code_file["rows"], version)
                space.set_codes(codes)
                snapshots._code_files[codes] = code_file | {"erasure_count": 0}
        # Data that was written after the snapshot may belong to images that have since been deleted.
        index.array_store.erase_tails(arrays)
        referenced_names = {SNAPSHOT_FILE, *arrays, *(code_file["file"] for code_file in snapshot["codes"].values())}
        referenced_names |= index.view.state.keypoint_index.load_segments(index.view.row_count)
        for path in directory.iterdir():
            if path.name not in referenced_names:
                path.unlink()
        return snapshots

    def _has_current_file(self, codes: IvfPqIndex) -> bool:
        if (code_file := self._code_files.get(codes)) is None:
            return False
        is_recent = codes.row_count <= CODES_RESAVE_GROWTH_FACTOR * code_file["rows"]
        return bool(is_recent and codes.erasure_count == code_file["erasure_count"])

    def _write_codes(self, space_name: str, codes: IvfPqIndex) -> dict[str, Any]:
        """Write `codes` durably to a new file, and return its snapshot entry.

        FAISS streams to a path, which avoids a copy in memory. No snapshot references the file until it is complete.
        """
        path = self.index.directory / f"{space_name}.{uuid.uuid4().hex}.codes"
        code_file = {
            "file": path.name,
            "rows": codes.row_count,
            "edition": list(codes.version),
            "erasure_count": codes.erasure_count,
        }
        try:
            codes.write_file(path)
            with path.open("rb") as file:
                os.fsync(file)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return code_file
