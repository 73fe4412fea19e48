"""Reading of zip and tar archives. Nothing is extracted to disk, so a member's name is never used as a path."""

import bz2
import gzip
import lzma
import re
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import IO, Any, Self

from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.limits import check_count, check_size
from lookalike.errors import InvalidError, UnreadableError
from lookalike.settings import Settings
from lookalike.sources.escaping import escape_file_name
from lookalike.sources.scanning import has_image_suffix, is_system_file
from lookalike.sources.signatures import HEADER_SIZE, has_image_signature

_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_UTF8_FLAG = 0x800
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    EOFError,
    OSError,
    ValueError,
)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0|\x5d\0\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_MAX_TAR_PADDING_BYTES = 2**24
_LEGACY_ENCODINGS = ("cp850", "cp437", "cp852", "cp866", "cp737", "cp857", "cp932", "gbk", "cp950", "cp949")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


class NameEncodingError(InvalidError):
    """A member's name cannot be decoded. The problem's `decoded_names` has that name in each encoding that fits it."""

    def __init__(self, message: str, encoded_name: bytes = b"") -> None:
        super().__init__(message)
        self._encoded_name = encoded_name

    def to_problem(self) -> dict[str, Any]:
        decoded_names = {}
        for encoding in _LEGACY_ENCODINGS:
            with suppress(UnicodeDecodeError):
                decoded_names[encoding] = self._encoded_name.decode(encoding)[-200:]
        return super().to_problem() | {"decoded_names": decoded_names}


@dataclass(frozen=True)
class ArchiveMember:
    """A file in an archive. Reads are sequential, because a backward seek decompresses a tar from its start."""

    name: str
    size: int
    open_stream: Callable[[], IO[bytes] | None]

    @cached_property
    def _stream(self) -> IO[bytes] | None:
        return self.open_stream()

    @cached_property
    def _header(self) -> bytes:
        return self._read_bytes(min(self.size, HEADER_SIZE))

    def _read_bytes(self, byte_count: int) -> bytes:
        with _translate_archive_errors():
            return self._stream.read(byte_count) if self._stream else b""

    def read(self) -> bytes:
        """Return the content. Call it at most once."""
        return self._header + self._read_bytes(self.size - len(self._header))

    def is_hidden(self) -> bool:
        """Return whether any component of `name` is a hidden file or an operating system's metadata."""
        return any(map(is_system_file, self.name.split("/")))

    def is_image(self) -> bool:
        """Return whether the client and the server index this member: it has an image's suffix or signature."""
        if self.is_hidden():
            return False
        try:
            return has_image_suffix(PurePosixPath(self.name)) or has_image_signature(self._header)
        except UnreadableError:
            return False


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on an invalid or missing header, which `tarfile` treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"the tar header at byte {archive.offset:,} is invalid ({error})") from None


def _is_zip(file: IO[bytes]) -> bool:
    """Return whether `file` starts with a zip signature, and rewind it."""
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature in _ZIP_SIGNATURES


def _open_decompressed(file: IO[bytes]) -> IO[bytes]:
    """Return a stream of the decompressed content of `file`, or `file` itself if it is not compressed."""
    file.seek(0)
    header = file.read(HEADER_SIZE)
    file.seek(0)
    return next((open_file(file) for pattern, open_file in _DECOMPRESSORS.items() if re.match(pattern, header)), file)


def is_archive(file: IO[bytes]) -> bool:
    """Return whether `file` is a zip or tar archive, and rewind it.

    A compressed file with a corrupt first block counts as an archive, so that `iterate_members` reports the error.
    """
    try:
        if not _is_zip(file):
            tarfile.TarFile(fileobj=_open_decompressed(file)).close()
    except tarfile.TarError, ValueError:
        return False
    except _CORRUPTION_ERRORS:
        return True
    finally:
        file.seek(0)
    return True


def check_archive(file: IO[bytes], encoding: str, settings: Settings) -> None:
    """Validate the headers of `file`. Raises if it is corrupt, exceeds a limit, or has undecodable names."""
    total_size = 0
    for member_count, member in enumerate(iterate_members(file, encoding), start=1):
        total_size += member.size
        check_size(total_size, "The archive's unpacked size", settings, "max_unpacked_mb")
        check_count(member_count, "The number of files in the archive", settings, "max_archive_files")
    file.seek(0)


def iterate_members(file: IO[bytes], encoding: str) -> Iterator[ArchiveMember]:
    """Yield the files of the archive in order, without directories and symbolic links.

    Read each member before advancing the iterator. Names are unique: a repeated name gets an alternate id.
    """
    name_counts = Counter[str]()
    with _translate_archive_errors():
        for member in _iterate_zip_members(file, encoding) if _is_zip(file) else _iterate_tar_members(file, encoding):
            repeat_count = name_counts[member.name]
            name_counts[member.name] += 1
            yield replace(member, name=derive_alternate_id(member.name, str(repeat_count))) if repeat_count else member


@contextmanager
def _translate_archive_errors() -> Iterator[None]:
    """Convert the exceptions of `zipfile`, `tarfile` and the decompressors to `LookalikeError`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise NameEncodingError(
            f"The names in the archive are not in {error.encoding}, and it declares no encoding. Specify "
            "their `encoding`: Windows uses cp850 in Western Europe, cp866 in Russia, cp932 in Japan, gbk in China.",
            error.object,
        ) from error
    except KeyError as error:
        raise UnreadableError("The member is a hard link to a file that is not in the archive.") from error
    except LookupError as error:
        raise InvalidError(f"The `encoding` cannot be used: {error}.") from error
    except RuntimeError as error:
        raise UnreadableError(
            "The archive is encrypted or uses an unsupported compression method. Create an unencrypted zip."
        ) from error
    except _CORRUPTION_ERRORS as error:
        raise UnreadableError(f"The archive is damaged or truncated: {error}. Create it again.") from error


def _iterate_zip_members(file: IO[bytes], encoding: str) -> Iterator[ArchiveMember]:
    """Yield the regular files of a zip archive. `encoding` applies to names that are not marked as Unicode."""
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            # The library reads an unflagged name as cp437, unless an extra field restates it in Unicode.
            is_unicode = info.flag_bits & _ZIP_UTF8_FLAG or info.filename != info.orig_filename
            name = (info.filename if is_unicode else info.filename.encode("cp437").decode(encoding)).replace("\\", "/")
            if not (name.endswith("/") or stat.S_ISLNK(info.external_attr >> 16)):
                yield ArchiveMember(_normalize_member_name(name), info.file_size, partial(archive.open, info))


def _iterate_tar_members(file: IO[bytes], encoding: str) -> Iterator[ArchiveMember]:
    """Yield the regular files and hard links of a tar archive, and then verify its end."""
    stream = _open_decompressed(file)
    with tarfile.TarFile(fileobj=stream, tarinfo=_StrictTarInfo, encoding=encoding) as archive:
        size_by_name: dict[str, int] = {}
        for info in archive:
            if info.isfile() or info.islnk():
                size = size_by_name[info.name] = size_by_name.get(info.linkname, 0) if info.islnk() else info.size
                yield ArchiveMember(
                    escape_file_name(_normalize_member_name(info.name)), size, partial(archive.extractfile, info)
                )
        # Reading to the end makes the decompressor verify its checksum, and detects a header overwritten by zeros.
        padding = stream.read(_MAX_TAR_PADDING_BYTES)
        if padding.strip(b"\0") or stream.read(1):
            raise tarfile.ReadError(f"data follows the end-of-archive marker at byte {archive.offset:,}")


def _normalize_member_name(name: str) -> str:
    """Return `name` in NFC, without empty, `.` and `..` components. macOS writes NFD, but keyboards produce NFC."""
    return "/".join(part for part in unicodedata.normalize("NFC", name).split("/") if part not in {"", ".", ".."})
