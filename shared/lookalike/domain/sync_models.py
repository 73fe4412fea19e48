"""The request and response schemas of the routes through which a client syncs a directory or a manifest."""

from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from lookalike.models import Image, ImageId, JsonObject, Request, Response, Text

Owner = Annotated[Text, StringConstraints(min_length=1)]


class SyncQuery(Request):
    owner: Owner | None = Field(None, description="List only the images of this owner, in larger pages.")
    after: Text = Field("", description="Start after this id.")


class SyncedImage(Image):
    owner: str | None = Field(None, description="The directory or manifest that may prune it. Empty if none may.")
    metadata_digest: str | None = Field(None, description="A digest of the metadata that the latest sync gave.")


class SyncPage(Response):
    images: list[SyncedImage]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class Adoption(Request):
    """A new origin and owner, which apply only if the image still has the hash `sha256`."""

    sha256: Text | None
    origin: Text
    owner: Text


class ImageUpdate(Request):
    """Changes to an image whose content the server already has. The metadata fields are those of an upload."""

    id: ImageId
    metadata: JsonObject | None = None
    merge_metadata: bool = False
    empty_fields: list[Text] = Field([])
    owner: Text | None = Field(None, description="The writer of `metadata`. It does not change the image's owner.")
    adoption: Adoption | None = None
    dismiss_failed_replacement: bool = False
    recheck: bool = Field(False, description="Send a conditional request for the URL of this `ready` image.")


class ImageUpdates(Request):
    images: list[ImageUpdate] = Field(min_length=1)


class ListedImage(Request):
    """An image as it was listed. It is skipped if it has been updated since."""

    id: ImageId
    updated_at: AwareDatetime


class Pruning(Request):
    owner: Owner
    images: list[ListedImage] = Field(min_length=1)


class Rename(ListedImage):
    new_id: ImageId = Field(description="The image is skipped if this id exists.")
    origin: Text
    version: Text | None = None
    path: Text | None = Field(None, description="The new path of a file that is read in place.")


class Renames(Request):
    owner: Owner
    images: list[Rename] = Field(min_length=1, description="Applied in order.")


class AffectedImages(Response):
    ids: list[str] = Field(description="The `id` of each entry that was applied.")
