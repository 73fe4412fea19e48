"""The local implementations of `IndexStore` and `IndexBackend`.

Files are stored as `<root>/<replica slot>/<index name>/<build id>/<array name>`. An index has a second build only
during a rebuild. Beside its builds, a file records the revision at which the index was last closed.
"""

import shutil
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lookalike.descriptors.base import Descriptor
from lookalike.domain.records import CollectionRecord, Generation, generate_id
from lookalike.runtime.logging import log
from lookalike.storage.database import Database
from lookalike.storage.repositories.codebooks import CodebookRepository
from lookalike_query.index.local.directory_lock import DirectoryLock, remove_subdirectories
from lookalike_query.index.local.maintenance import IndexMaintainer, IndexTrainer
from lookalike_query.index.local.snapshots import SNAPSHOT_FILE, SnapshotStore
from lookalike_query.index.local.view import LocalView
from lookalike_query.index.local.writer import LocalIndex

CLOSED_REVISION_FILE = "closed-revision"


class LocalIndexStore:
    """The `IndexStore` of one replica, in a slot that it locks under `root`. Codebooks are shared via `database`."""

    def __init__(self, root: Path, database: Database) -> None:
        self._directory_lock = DirectoryLock(root)
        self._directory = self._directory_lock.directory
        self._database = database

    def list_indexes(self) -> dict[str, int | None]:
        return {directory.name: _read_closed_revision(directory) for directory in self._directory.iterdir()}

    def open_backend(
        self, name: str, collection: CollectionRecord, generation: Generation, descriptors: Mapping[str, Descriptor]
    ) -> LocalBackend:
        trainer = IndexTrainer(CodebookRepository(self._database, collection.uid, generation.number), collection.name)
        return LocalBackend(self._directory / name, descriptors, trainer)

    def remove_index(self, name: str) -> None:
        shutil.rmtree(self._directory / name, ignore_errors=True)

    def remove_stale_indexes(self, retained_names: Container[str]) -> None:
        remove_subdirectories(self._directory, retained_names)

    def remove_orphaned_indexes(self, retained_names: Container[str]) -> None:
        self._directory_lock.clean_unlocked_directories(retained_names)

    def close(self) -> None:
        """Release the slot for another replica."""
        self._directory_lock.release_lock()


class LocalBackend:
    """The `IndexBackend` of one generation, with one subdirectory of `directory` per build."""

    def __init__(self, directory: Path, descriptors: Mapping[str, Descriptor], trainer: IndexTrainer) -> None:
        self._directory = directory
        self._descriptors = descriptors
        self._trainer = trainer
        self._maintainer = IndexMaintainer(self._load_latest_build() or self._create_build())
        remove_subdirectories(directory, {self.writer.directory.name, CLOSED_REVISION_FILE})
        self._small_view: LocalView | None = None
        """The last view that was found too small to need training."""

    @property
    def writer(self) -> LocalIndex:
        return self._maintainer.snapshots.index

    def flush_index(self, *, can_purge: bool, is_closing: bool) -> None:
        self._maintainer.flush_index(can_purge=can_purge, is_closing=is_closing)

    def close_index(self) -> None:
        """Purge and persist the index. Its maps are released with the last reference to it."""
        self.flush_index(can_purge=True, is_closing=True)
        # It needs no fsync: if it is lost or truncated, the index is only opened once more.
        if _read_closed_revision(self._directory) != (revision := self.writer.view.revision):
            (self._directory / CLOSED_REVISION_FILE).write_text(str(revision))

    def optimize_index(self) -> None:
        index = self.writer
        if (view := index.view) is not self._small_view:
            self._trainer.update_codes(index)
            self._small_view = None if index.get_codes() else view

    def needs_compaction(self) -> bool:
        return self.writer.needs_compaction()

    @contextmanager
    def stage_index(self) -> Iterator[LocalStagedIndex]:
        snapshots = self._create_build()
        try:
            yield LocalStagedIndex(snapshots, self._trainer, self._maintainer)
        finally:
            if self.writer is not snapshots.index:
                shutil.rmtree(snapshots.index.directory, ignore_errors=True)

    def _create_build(self) -> SnapshotStore:
        return SnapshotStore(LocalIndex(self._directory / generate_id(), self._descriptors))

    def _load_latest_build(self) -> SnapshotStore | None:
        """Load the most recent valid snapshot, or return None if there is none."""
        for path in sorted(self._directory.glob(f"*/{SNAPSHOT_FILE}"), key=lambda path: -path.stat().st_mtime):
            try:
                return SnapshotStore.load_snapshot(path.parent, self._descriptors)
            except Exception as error:
                log.warning("ignoring an invalid snapshot", path=str(path), error=repr(error))
        return None


def _read_closed_revision(directory: Path) -> int | None:
    try:
        return int((directory / CLOSED_REVISION_FILE).read_text())
    except OSError, ValueError:
        return None


@dataclass(frozen=True, slots=True)
class LocalStagedIndex:
    """The `StagedIndex` whose build is `snapshots`, and which will replace the build of `maintainer`."""

    snapshots: SnapshotStore
    trainer: IndexTrainer
    maintainer: IndexMaintainer

    @property
    def writer(self) -> LocalIndex:
        return self.snapshots.index

    def prepare_index(self, *, is_compaction: bool) -> None:
        if is_compaction:
            # The active codebooks may not fit the images that replaced the deleted ones.
            active_codes = self.maintainer.snapshots.index.get_codes()
            self.trainer.update_codes(self.writer, {name: codes.version for name, codes in active_codes.items()})
            self.snapshots.save_snapshot()
        else:
            self.trainer.update_codes(self.writer)

    def activate_index(self) -> None:
        self.maintainer.replace_build(self.snapshots)
