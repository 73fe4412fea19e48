"""Reads an upload's original bytes from the file store, or in place from an allowed directory or S3 prefix."""

import errno
import io
import os
import stat
from pathlib import Path
from typing import IO
from urllib.parse import unquote_to_bytes

from lookalike.domain.limits import check_file_size
from lookalike.domain.records import Upload
from lookalike.errors import ForbiddenError, NotFoundError, UnavailableError
from lookalike.settings import Settings
from lookalike.storage.files.base import FileStore

READ_FAILURE_PATTERN = "^The path "
"""Matches the error of an image whose file could not be read in place, as opposed to decoded."""
_OUTAGE_ERRNOS = {errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE}
"""Errors of a network mount or of the process, which are not specific to the file."""


def resolve_allowed_path(path: str, settings: Settings) -> Path:
    """Return `path` resolved, or raise ForbiddenError if it is not under `settings.allowed_paths`.

    Symbolic links are resolved before the check, so a link cannot escape an allowed directory.
    """
    resolved_path = Path(path).resolve()
    if not (
        Path(path).is_absolute()
        and any(resolved_path.is_relative_to(allowed_path.resolve()) for allowed_path in settings.allowed_paths)
    ):
        raise ForbiddenError(
            f"The path {path!r} is not an absolute path under a directory that the operator allows "
            "(LOOKALIKE_ALLOWED_PATHS)."
        )
    return resolved_path


def decode_path(path: str) -> str:
    """Return the file system path for `Upload.path`, which is a `file://` URL if the path is not valid UTF-8."""
    return os.fsdecode(unquote_to_bytes(path.removeprefix("file://"))) if path.startswith("file://") else path


def open_original(upload: Upload, files: FileStore, settings: Settings) -> IO[bytes]:
    """Open the original file of `upload`.

    Raises NotFoundError, ForbiddenError or TooLargeError for a problem with this file, and UnavailableError in an
    outage.
    """
    if upload.path is None:
        try:
            return files.open(upload.token)
        except FileNotFoundError as error:
            raise NotFoundError("The image's file is missing from the file store. Upload it again.") from error
    if upload.path.startswith("s3://"):
        from lookalike.storage.files.s3_objects import read_object

        return io.BytesIO(read_object(upload.path, settings))
    path = resolve_allowed_path(decode_path(upload.path), settings)
    try:
        file_stat = path.stat()
        if not stat.S_ISREG(file_stat.st_mode):
            raise io.UnsupportedOperation(0, "Not a regular file")
        check_file_size(file_stat.st_size, settings)
        return path.open("rb")
    except OSError as error:
        if error.errno in _OUTAGE_ERRNOS:
            raise UnavailableError(f"The path {upload.path!r} is unavailable: {error.strerror}.") from error
        raise NotFoundError(f"The path {upload.path!r} cannot be read: {error.strerror}.") from error


def read_original(upload: Upload, files: FileStore, settings: Settings) -> bytes:
    with open_original(upload, files, settings) as file:
        return file.read()
