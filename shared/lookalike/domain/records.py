"""The records in the catalog, and their keys. Field names are part of the stored format."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from lookalike.domain.file_fields import FILE_ATTRIBUTES
from lookalike.methods import TEXT_DESCRIPTOR
from lookalike.models import ConflictPolicy, Detail, ImageStatus

type Document = dict[str, Any]
type Stage = Literal["fetch", "unpack", "scan", "extract", "reindex", "deliver", "duplicates", "watch", "train"]


def get_current_time() -> datetime:
    """Return the current UTC time, truncated to the milliseconds that MongoDB stores."""
    timestamp = datetime.now(UTC)
    return timestamp.replace(microsecond=timestamp.microsecond // 1000 * 1000)


def generate_id() -> str:
    """Return a random id of 16 hexadecimal digits."""
    return secrets.token_hex(8)


def make_image_key(uid: str, image_id: str) -> str:
    """Return the primary key of `image_id` in the collection `uid`.

    The key is part of the image's file names, so that a file's owner can be found without an index.
    """
    return hashlib.sha256(f"{uid}/{image_id}".encode()).hexdigest()[:32]


def generate_token(uid: str, key: str) -> str:
    """Return a unique name for one upload of the image `key` in the collection `uid`, and for its file."""
    return f"{uid}/{key[:2]}/{key}-{generate_id()}"


def get_owner_key(token: str) -> str:
    """Return the key of the image or archive that owns the upload `token`."""
    return token.rpartition("/")[2].partition("-")[0]


def make_frame_token(token: str, frame: int) -> str:
    """Return the token that names `frame` of the upload `token`. That of frame 0 is `token` itself."""
    return f"{token}_{frame}" if frame else token


def parse_frame_token(frame_token: str) -> tuple[str, int]:
    """Return the upload token and the frame of `frame_token`."""
    token, separator, frame = frame_token.rpartition("_")
    return (token, int(frame)) if separator and frame.isdecimal() else (frame_token, 0)


def get_thumbnail_name(token: str, frame: int = 0) -> str:
    """Return the file name of the thumbnail of `frame` of the upload `token`."""
    return f"{make_frame_token(token, frame)}.jpg"


class Record(BaseModel):
    """An immutable document of the catalog."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    def to_document(self) -> Document:
        """Return the MongoDB document, without the fields that are None."""
        return self.model_dump(exclude_none=True)

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied, without validation."""
        return self.model_copy(update=changes)


class Generation(Record):
    """The descriptors and parameters that a collection's scores depend on."""

    number: int
    detail: Detail
    descriptors: dict[str, dict[str, Any]]
    """The parameters of each descriptor, for `create_descriptor`."""
    models: dict[str, dict[str, str]] = {}
    """The `revision` and `precision` of each model, by id. It is empty in generations before format version 3."""
    uses_default_descriptors: bool = False
    """Whether the caller left the choice of descriptors to the server, so that a reindex adds new defaults."""

    @property
    def text_model(self) -> str | None:
        """The id of the model that encodes text, or None if the generation cannot be searched by text."""
        return self.descriptors.get(TEXT_DESCRIPTOR, {}).get("model")


class CollectionRecord(Record):
    """A collection, with its `active` generation and the one that a reindex is `building`."""

    uid: str = Field(alias="_id")
    """Differs from that of any earlier collection of the same name."""
    name: str
    revision: int = 0
    """Incremented in the same transaction as every change that affects search results."""
    horizon: int = 0
    """An index at a lower revision may have missed purged tombstones, and must be rebuilt."""
    ready: int = 0
    """The number of `ready` images. It is stored because counting a million takes 0.3 s."""
    active: Generation
    building: Generation | None = None
    reindex_job: str | None = None
    discarded_generation: int = 0
    """The number of the latest generation whose reindex failed. Replicas may still cache it, so it is not reused."""
    indexed_count: int = 0
    """The number of uploads that have become searchable. It never decreases."""

    @property
    def next_generation_number(self) -> int:
        return max(self.active.number, self.discarded_generation) + 1

    @property
    def generations(self) -> list[Generation]:
        """The active generation, followed by the one that is being built, if any."""
        return [self.active, self.building] if self.building else [self.active]


class Validators(Record):
    """The values of a download's response that a conditional request can send. Only strong validators are stored."""

    url_sha256: str
    """The hash of the URL that sent them, after redirects. They are meaningless for any other URL."""
    etag: str | None = None
    last_modified: str | None = None


class Upload(Record):
    """One version of an image. Its bytes are at `path` if that is set, and otherwise in the file store at `token`."""

    token: str
    url: str | None = None
    validators: Validators | None = None
    path: str | None = None
    """An absolute path. A source also stores an `s3://` URL, or a `file://` URL if the path is not valid UTF-8."""
    stamp: str | None = None
    """The size and modification time of the file at `path`, for change detection."""
    format: str | None = None
    """None until the file's EXIF has been read. An upload indexed before format version 4 needs a reindex for that."""
    camera: str | None = None
    taken_at: str | None = None
    """ISO 8601, with a UTC offset if the camera recorded one."""
    local_time: float | None = None
    """`parse_local_time(taken_at)`, by which the catalog filters and sorts."""
    sha256: str | None = None
    bytes: int | None = None
    width: int | None = None
    height: int | None = None
    frame_count: int | None = None
    """Set for a PDF, and for any file with several pages or frames. `width` and `height` are those of frame 0."""

    def get_file_attributes(self) -> dict[str, Any]:
        """Return the file fields that have a value, by their names without `$`."""
        return self.model_dump(include=set(FILE_ATTRIBUTES), exclude_none=True)


class Provenance(Record):
    """The `version`, `origin` and `owner` that were submitted with an upload."""

    version: str | None = None
    origin: str | None = None
    owner: str | None = None


class SyncedMetadata(Record):
    """Digests of the metadata that a client's latest sync wrote, which distinguish it from that of other writers."""

    digest: str
    leaf_digests: list[str]


class FailedReplacement(Record):
    """An upload that failed to replace a searchable image. It is stored so that it can be reported and retried."""

    upload: Upload
    provenance: Provenance
    error: str


class ImageRecord(Record):
    """An image, with its latest upload and its searchable one. `metadata` is JSON text."""

    key: str = Field(alias="_id")
    collection: str
    """The collection's `uid`."""
    id: str
    status: ImageStatus
    error: str | None = None
    metadata: str = "{}"
    version: str | None = None
    origin: str | None = None
    owner: str | None = None
    """The client-side directory or manifest that may prune it. Empty if none may, and None if that is not recorded."""
    synced_metadata: SyncedMetadata | None = None
    upload: Upload
    """The latest version, to which `status` refers."""
    live: Upload | None = None
    """The searchable version."""
    live_provenance: Provenance | None = None
    """Set while a replacement is queued, and restored if that replacement fails."""
    failed_replacement: FailedReplacement | None = None
    jobs: list[str] = []
    """The ids of the jobs that wait for the result of `upload`."""
    request_id: str | None = None
    updated_at: datetime
    added_at: datetime = Field(default_factory=lambda fields: fields["updated_at"])
    """The time at which the record was created. A replacement keeps it."""

    @property
    def uploads(self) -> list[Upload]:
        """Every upload whose file must be retained."""
        failed_upload = self.failed_replacement.upload if self.failed_replacement else None
        return [upload for upload in (self.upload, self.live, failed_upload) if upload]

    @property
    def tokens(self) -> set[str]:
        return {upload.token for upload in self.uploads}

    @property
    def provenance(self) -> Provenance:
        return Provenance(version=self.version, origin=self.origin, owner=self.owner)

    def queue_upload(self, upload: Upload, provenance: Provenance) -> Self:
        """Return this record with `upload` queued. The live upload stays searchable."""
        return self.copy_with(
            status="queued",
            error=None,
            upload=upload,
            live_provenance=self.provenance if self.status == "ready" else self.live_provenance,
            failed_replacement=None,
            **provenance.model_dump(),
        )

    def restore_live_upload(self) -> Self:
        """Return this `failed` record as `ready` on its live upload, with the failure in `failed_replacement`."""
        return self.copy_with(
            status="ready",
            error=None,
            upload=self.live,
            live_provenance=None,
            failed_replacement=FailedReplacement(
                upload=self.upload, provenance=self.provenance, error=self.error or ""
            ),
            **(self.live_provenance or Provenance()).model_dump(),
        )


class ImageSubmission(NamedTuple):
    """An image that is being submitted. If `metadata` is None, a replaced image keeps its own."""

    id: str
    upload: Upload
    version: str | None = None
    metadata: str | None = None
    stored: bool = False
    """Whether its file has been written. The write is skipped if the stored image appears unchanged."""
    origin: str | None = None
    on_conflict: ConflictPolicy = "replace"
    force: bool = False
    owner: str | None = None
    merge_metadata: Callable[[ImageRecord], ImageRecord] | None = None
    """Returns the record with its new metadata. It runs in the transaction, so that no concurrent patch is lost."""


class ArchiveRecord(Record):
    """An uploaded archive that has not been completely unpacked."""

    key: str = Field(alias="_id")
    collection: str
    token: str
    name: str
    job: str
    encoding: str
    metadata: str | None = None
    origin: str | None = None
    on_conflict: ConflictPolicy | None = None
    position: int = 0
    """The number of members that have been recorded."""


@dataclass(frozen=True, slots=True)
class CatalogIdentity:
    """The id and lineage of a catalog."""

    id: str
    """Unique to one MongoDB database: a restore or a dump loaded elsewhere has a different `id`."""
    lineage: str
    """Shared by a catalog and every catalog restored from its backups."""
