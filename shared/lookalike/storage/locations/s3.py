"""An S3 prefix as the location of a source."""

from collections.abc import Generator, Iterator
from itertools import chain

from lookalike.errors import NotFoundError, UnavailableError
from lookalike.settings import Settings
from lookalike.sources.scanning import is_system_file, may_be_image
from lookalike.storage.files.s3_objects import (
    S3_ERRORS,
    S3Address,
    describe_error,
    get_bucket_store,
    get_file_store_address,
    resolve_allowed_url,
    translate_read_errors,
)
from lookalike.storage.locations.base import CHUNK_BYTES, FileChangedError, ListedFile, ListingReport, LocationError


class S3Location:
    """The objects under `url`, except those of the file store. A stamp is `size:modification time:ETag`."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._url, self._address = url, resolve_allowed_url(url, settings)
        self._file_store_address = get_file_store_address(settings)

    def list_files(self, report: ListingReport) -> Iterator[ListedFile]:
        bucket, prefix = self._address
        try:
            for item in chain.from_iterable(get_bucket_store(bucket).list(prefix or None, chunk_size=1000)):
                key = item["path"]
                name = key[len(prefix) + 1 :] if prefix else key
                segments = name.split("/")
                # An empty object is a directory marker, whose trailing slash the client has removed.
                if not (name and item["size"] and may_be_image(segments[-1])) or any(map(is_system_file, segments)):
                    continue
                if self._file_store_address and self._file_store_address.contains_address(S3Address(bucket, key)):
                    continue
                stamp = f"{item['size']}:{item['last_modified'].timestamp():.0f}:{_normalize_etag(item['e_tag'])}"
                yield name, stamp, f"s3://{bucket}/{key}"
        except S3_ERRORS as error:
            raise LocationError(f"The listing of {self._url!r} failed: {describe_error(error)}.") from error

    def read_chunks(self, path: str, stamp: str) -> Generator[bytes]:
        address = S3Address.from_url(path)
        try:
            with translate_read_errors(path, address):
                response = get_bucket_store(address.bucket).get(address.key)
                if _normalize_etag(response.meta["e_tag"]) != stamp.split(":", 2)[2]:
                    raise FileChangedError
                yield from map(bytes, response.stream(min_chunk_size=CHUNK_BYTES))
        except UnavailableError as error:
            raise LocationError(str(error)) from error
        except NotFoundError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise FileChangedError from error
            raise


def _normalize_etag(etag: str | None) -> str:
    return (etag or "").strip('"')
