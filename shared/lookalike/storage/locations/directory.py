"""A directory as the location of a source."""

import errno
import os
import stat
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lookalike.errors import ForbiddenError, NotFoundError
from lookalike.settings import Settings
from lookalike.sources.escaping import escape_file_name, has_undecodable_bytes
from lookalike.sources.scanning import is_system_file, may_be_image
from lookalike.storage.files.originals import decode_path, resolve_allowed_path
from lookalike.storage.locations.base import CHUNK_BYTES, FileChangedError, ListedFile, ListingReport, LocationError

_BROKEN_LINK_ERRNOS = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP}


class _PendingDirectory(NamedTuple):
    name: str
    """Relative to the root, and empty for the root itself."""
    path: str
    """Absolute, with symbolic links resolved."""
    ancestors: tuple[tuple[int, int], ...]
    """The device and inode of each directory above it, which detects cycles."""


class DirectoryLocation:
    """The files under `path`, except those of the server's file store.

    A stamp is `size:mtime:ctime:inode:checksum`. The checksum of the resolved path detects a retargeted link.
    """

    def __init__(self, path: str, settings: Settings) -> None:
        self._settings, self._path, self._store_directory = settings, path, (settings.data / "files").resolve()
        self._root = self._resolve_path(path)
        self._listed_at = time.time()

    def _resolve_path(self, path: str) -> str:
        resolved_path = resolve_allowed_path(path, self._settings)
        if resolved_path.is_relative_to(self._store_directory):
            raise ForbiddenError(f"The path {path!r} is in the server's own file store (LOOKALIKE_DATA).")
        return os.fspath(resolved_path)

    def list_files(self, report: ListingReport) -> Iterator[ListedFile]:
        pending_directories = [_PendingDirectory("", self._root, ())]
        while pending_directories:
            directory = pending_directories.pop()
            try:
                yield from self._list_directory(directory, pending_directories, report)
            except OSError as error:
                if not directory.name:
                    raise LocationError(f"The directory {self._path!r} cannot be listed: {error.strerror}.") from error
                report.unreadable[directory.name] = str(error.strerror)
        self._listed_at = time.time()

    def _list_directory(
        self, directory: _PendingDirectory, pending_directories: list[_PendingDirectory], report: ListingReport
    ) -> Iterator[ListedFile]:
        """Yield the files in `directory`, and append its subdirectories to `pending_directories`."""
        if directory.path == os.fspath(self._store_directory):
            return
        with ExitStack() as exit_stack:
            # A descriptor saves the kernel from resolving the full path of each entry.
            descriptor = os.open(directory.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            exit_stack.callback(os.close, descriptor)
            directory_stat = os.fstat(descriptor)
            if (identity := (directory_stat.st_dev, directory_stat.st_ino)) in directory.ancestors:
                return
            if directory.ancestors and directory.ancestors[-1][0] != directory_stat.st_dev:
                report.mount_points.add(directory.name)
            ancestors = (*directory.ancestors, identity)
            name_prefix, path_prefix = directory.name and f"{directory.name}/", directory.path.rstrip("/") + "/"
            directory_checksum = _compute_checksum(path_prefix)
            for entry in exit_stack.enter_context(os.scandir(descriptor)):
                if is_system_file(base_name := entry.name):
                    continue
                name, path, checksum = name_prefix + base_name, path_prefix + base_name, directory_checksum
                if not name.isascii():
                    name = escape_file_name(name)
                is_link = False
                try:
                    if is_link := entry.is_symlink():
                        path = self._resolve_path(path)
                        checksum = _compute_checksum(path)
                        entry.stat()
                    if entry.is_dir():
                        pending_directories.append(_PendingDirectory(name, path, ancestors))
                    elif may_be_image(base_name) and stat.S_ISREG((file_stat := entry.stat()).st_mode):
                        yield (
                            name,
                            f"{_format_stat(file_stat)}:{checksum}",
                            path if path.isascii() else _encode_path(path),
                        )
                except ForbiddenError:
                    report.broken_links[name] = (
                        "its target is not under LOOKALIKE_ALLOWED_PATHS, or is in the file store"
                    )
                except OSError as error:
                    if is_link and error.errno in _BROKEN_LINK_ERRNOS:
                        report.broken_links[name] = str(error.strerror)
                    elif error.errno != errno.ENOENT:
                        report.unreadable[name] = str(error.strerror)

    def read_chunks(self, path: str, stamp: str) -> Generator[bytes]:
        expected_stat = stamp.rpartition(":")[0]
        # `_listed_at` bounds the delay if the file server's clock is ahead.
        changed_at = min(int(stamp.split(":")[2]) / 1e9, self._listed_at)
        time.sleep(max(0, changed_at + self._settings.source_settle_s - time.time()))
        try:
            with open(self._resolve_path(decode_path(path)), "rb", buffering=0, opener=_open_nonblocking) as file:
                _check_unchanged(file.fileno(), expected_stat)
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
                    _check_unchanged(file.fileno(), expected_stat)
                _check_unchanged(file.fileno(), expected_stat)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FileChangedError from error
        except OSError as error:
            raise NotFoundError(f"The path {path!r} cannot be read: {error.strerror}.") from error


def _check_unchanged(descriptor: int, expected_stat: str) -> None:
    if _format_stat(os.fstat(descriptor)) != expected_stat:
        raise FileChangedError


def _open_nonblocking(path: str, flags: int) -> int:
    """Open `path` without blocking, in case it has been replaced by a FIFO."""
    return os.open(path, flags | os.O_NONBLOCK)


def _format_stat(file_stat: os.stat_result) -> str:
    return f"{file_stat.st_size}:{file_stat.st_mtime_ns}:{file_stat.st_ctime_ns}:{file_stat.st_ino}"


def _compute_checksum(path: str) -> str:
    return f"{zlib.crc32(os.fsencode(path)):x}"


def _encode_path(path: str) -> str:
    """Return `path` as text that BSON can store. It is the inverse of `decode_path`."""
    return Path(path).as_uri() if has_undecodable_bytes(path) else path
