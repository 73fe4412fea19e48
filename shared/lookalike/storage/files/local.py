"""The file store in a local directory, and atomic file writes."""

import io
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from lookalike.errors import UnavailableError
from lookalike.storage.files.base import MARKER_NAME, translate_outage

COPY_BUFFER_BYTES = 2**22


def write_atomically(path: Path, content: bytes | IO[bytes], *, mode: int | None = None) -> None:
    """Replace `path` with `content` durably, creating missing parent directories.

    A reader sees the old file or the complete new file. `mode` gives the exact permission bits, which apply before
    any byte is written. By default they follow the umask.
    """
    _create_directory(path.parent)
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}.part")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=0o666 if mode is None else mode)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file, COPY_BUFFER_BYTES)
            file.flush()
            os.fsync(file)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
    _sync_directory(path.parent)


class LocalFileStore:
    """A FileStore whose file names are paths relative to `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        with translate_outage(OSError):
            write_atomically(self._root / name, content)

    def read(self, name: str) -> bytes:
        with translate_outage(OSError):
            return (self._root / name).read_bytes()

    def open(self, name: str) -> IO[bytes]:
        with translate_outage(OSError):
            return (self._root / name).open("rb")

    def remove_files(self, names: Collection[str]) -> None:
        with translate_outage(OSError):
            for name in names:
                (self._root / name).unlink(missing_ok=True)

    def list_files(self, directory: str = "") -> Iterator[tuple[str, datetime]]:
        for parent, _, names in (self._root / directory).walk():
            for path in (parent / name for name in names):
                with suppress(FileNotFoundError):
                    yield path.relative_to(self._root).as_posix(), datetime.fromtimestamp(path.stat().st_mtime, UTC)

    def remove_directory(self, directory: str) -> None:
        with suppress(FileNotFoundError), translate_outage(OSError):
            shutil.rmtree(self._root / directory)


class VerifiedLocalFileStore(LocalFileStore):
    """A local file store whose operations raise UnavailableError while its root directory is missing or unmounted."""

    def initialize_root(self) -> None:
        """Create the root directory and its marker. If that fails, each operation reports the outage."""
        with suppress(OSError):
            _create_directory(self._root)
            (self._root / MARKER_NAME).touch()
            _sync_directory(self._root)

    def is_available(self) -> bool:
        """Return whether the root holds the marker or a collection's directory. In the latter case, add the marker."""
        with suppress(OSError):
            if (self._root / MARKER_NAME).exists():
                return True
            if any(path.is_dir() and path.name.isalnum() for path in self._root.iterdir()):
                self.initialize_root()
                return True
        return False

    def _check_root(self) -> None:
        if not self.is_available():
            raise UnavailableError(
                "The file store failed: the directory `files` in LOOKALIKE_DATA is missing, unmounted or unreadable. "
                f"Mount or restore it. If its contents are lost, create the empty file files/{MARKER_NAME}."
            )

    @contextmanager
    def _require_root(self) -> Iterator[None]:
        """Check the root before and after an operation, since it can be unmounted during one."""
        self._check_root()
        try:
            yield
        finally:
            self._check_root()

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        with self._require_root():
            super().write(name, content)

    def read(self, name: str) -> bytes:
        with self._require_root():
            return super().read(name)

    def open(self, name: str) -> IO[bytes]:
        with self._require_root():
            return super().open(name)

    def remove_files(self, names: Collection[str]) -> None:
        with self._require_root():
            super().remove_files(names)

    def list_files(self, directory: str = "") -> Iterator[tuple[str, datetime]]:
        with self._require_root():
            yield from (file for file in super().list_files(directory) if file[0] != MARKER_NAME)

    def remove_directory(self, directory: str) -> None:
        with self._require_root():
            super().remove_directory(directory)


def _create_directory(directory: Path) -> None:
    """Create `directory` and its ancestors. Each parent is synced, which makes the new entry durable."""
    if not directory.is_dir():
        _create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    file_descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(file_descriptor)
    finally:
        os.close(file_descriptor)
