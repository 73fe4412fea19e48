"""Assigns each replica an exclusive numbered subdirectory (a slot) of a root that replicas may share."""

import shutil
import time
from collections.abc import Container
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

UNUSED_SLOT_TTL_S = 300
"""A slot that is unused for this long is emptied, because no replica purges deleted images from it."""


class DirectoryLock:
    """Locks the lowest free slot, so that a restarted replica finds its snapshots. Process exit releases the lock."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._root = root
        self._started_at = time.time()
        with self._create_root_lock():
            directories = (root / str(number) for number in count())
            self.directory, self._lock = next(
                (directory, lock) for directory in directories if (lock := _try_lock(directory))
            )
        self.directory.mkdir(exist_ok=True)

    def release_lock(self) -> None:
        self._lock.release()

    def clean_unlocked_directories(self, retained_names: Container[str]) -> None:
        """In each unlocked slot, remove the indexes not in `retained_names`, or all after `UNUSED_SLOT_TTL_S`."""
        self.directory.touch()
        with self._create_root_lock():
            for directory in self._root.iterdir():
                if directory.is_dir() and directory != self.directory and (lock := _try_lock(directory)):
                    try:
                        # After a restart of all replicas, the others get time to claim their slots.
                        unused_s = time.time() - max(directory.stat().st_mtime, self._started_at)
                        remove_subdirectories(directory, () if unused_s > UNUSED_SLOT_TTL_S else retained_names)
                    finally:
                        lock.release()

    def _create_root_lock(self) -> FileLock:
        """Return the lock for slot selection and cleanup, so that a starting replica skips no slot under cleanup."""
        return FileLock(self._root / "choosing.lock")


def remove_subdirectories(directory: Path, retained_names: Container[str]) -> None:
    """Delete each subdirectory of `directory` whose name is not in `retained_names`."""
    for path in directory.iterdir():
        if path.name not in retained_names:
            shutil.rmtree(path)


def _try_lock(directory: Path) -> FileLock | None:
    """Acquire and return the lock of the slot `directory`, or return None if it is held."""
    lock = FileLock(directory.with_suffix(".lock"), blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock
