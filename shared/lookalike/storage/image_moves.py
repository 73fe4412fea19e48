"""Moves images to other ids or paths, with their metadata and features.

A token names its owner's key, so a moved image gets a new token and copies of its thumbnails and frames.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pymongo import ReplaceOne

from lookalike.domain.records import (
    CollectionRecord,
    Document,
    ImageRecord,
    Upload,
    generate_token,
    get_current_time,
    get_thumbnail_name,
    make_image_key,
)
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.garbage_collection import GRACE_PERIOD
from lookalike.storage.leases import create_work_state
from lookalike.storage.repositories.entries import make_entry_key
from lookalike.storage.repositories.frames import FrameRepository
from lookalike.storage.repositories.images import build_image_document


@dataclass(frozen=True, slots=True)
class ImageMove:
    """The move of `image` to `new_id`. `new_upload` replaces its live upload or, without one, its latest upload."""

    image: ImageRecord
    new_id: str
    new_upload: Upload

    @property
    def old_token(self) -> str:
        return (self.image.live or self.image.upload).token


def create_move(image: ImageRecord, new_id: str, path: str) -> ImageMove:
    """Return the move of `image` to `new_id`, with its file at `path`."""
    token = generate_token(image.collection, make_image_key(image.collection, new_id))
    return ImageMove(image, new_id, (image.live or image.upload).copy_with(token=token, path=path))


class ImageMover:
    """Applies moves in two steps: `copy_files`, and then `write_moves` in a transaction."""

    def __init__(self, catalog: Catalog, files: FileStore) -> None:
        self._catalog, self._database, self._files = catalog, catalog.database, files

    def copy_files(self, moves: Sequence[ImageMove], generation: int) -> None:
        """Copy the thumbnails of `moves`, and their frames in `generation`, to their new tokens."""

        def copy_thumbnail(old_token: str, new_token: str, frame: int) -> None:
            with suppress(FileNotFoundError):
                content = self._files.read(get_thumbnail_name(old_token, frame))
                self._files.write(get_thumbnail_name(new_token, frame), content)

        def copy_upload(move: ImageMove) -> None:
            if (live := move.image.live) is None:
                return
            token = move.new_upload.token
            copy_thumbnail(live.token, token, 0)
            if live.frame_count:
                # The garbage collector removes the frames if the move is never committed.
                self._database.trash.insert_one({"token": token, "due": get_current_time() + GRACE_PERIOD})
                for document in FrameRepository(self._database).iterate_documents(live.token, generation):
                    key = token + document["_id"].removeprefix(live.token)
                    self._database.frames.insert_one(document | {"_id": key, "token": token})
                    if document["frame"]:
                        copy_thumbnail(live.token, token, document["frame"])

        with ThreadPoolExecutor(8, "store") as executor:
            list(executor.map(copy_upload, moves))

    def write_moves(self, collection: CollectionRecord, moves: Sequence[ImageMove]) -> list[ImageRecord]:
        """Apply `moves` simultaneously, so that ids can be swapped, and return the new records.

        `collection` comes from `increment_revision`. Each new id is free or is vacated by one of `moves`. A queued
        upload is discarded, so the caller submits it again in the same transaction.
        """
        catalog, database, generation = self._catalog, self._database, collection.active.number
        old_keys = [move.image.key for move in moves]
        documents = {document["_id"]: document for document in database.images.find({"_id": {"$in": old_keys}})}
        entry_keys = [make_entry_key(key, generation) for key in old_keys]
        entries = {entry["id"]: entry for entry in database.entries.find({"_id": {"$in": entry_keys}})}
        old_images = [ImageRecord.model_validate(documents[key]) for key in old_keys]
        new_images = list(map(_apply_move, old_images, moves, strict=True))
        new_documents: list[Document] = []
        new_entries: list[Document] = []
        for old_image, image in zip(old_images, new_images, strict=True):
            document = {
                name: value
                for name, value in documents[old_image.key].items()
                if name not in {*ImageRecord.model_fields, "work"}
            } | build_image_document(image)
            if image.live and collection.building:
                document["work"] = create_work_state("reindex")
            new_documents.append(document)
            if image.live:
                entry = entries[old_image.id]
                new_entries.append(
                    entry
                    | {"_id": make_entry_key(image.key, generation), "id": image.id}
                    | {"upload": entry["upload"] | {"token": image.live.token, "path": image.live.path}}
                    | dict.fromkeys(("revision", "content_revision"), collection.revision)
                )
        database.images.delete_many({"_id": {"$in": old_keys}})
        database.images.insert_many(new_documents)
        catalog.entries.write_tombstones(collection, [image for image in old_images if image.live])
        if new_entries:
            database.entries.bulk_write(
                [ReplaceOne({"_id": entry["_id"]}, entry, upsert=True) for entry in new_entries]
            )
        catalog.collections.update_ready_count(collection.uid, old_images, new_images)
        catalog.collections.add_indexed_count(collection.uid, len(new_entries))
        catalog.deletion_queue.enqueue_tokens({token for image in old_images for token in image.tokens})
        catalog.jobs.withdraw_items(old_images)
        return new_images


def _apply_move(image: ImageRecord, move: ImageMove) -> ImageRecord:
    """Return `image` at its new id, as `ready` if it has a live upload and otherwise as `failed`."""
    return image.copy_with(
        key=make_image_key(image.collection, move.new_id),
        id=move.new_id,
        status="ready" if image.live else "failed",
        error=None if image.live else image.error or "The file was overwritten before it was indexed.",
        upload=move.new_upload,
        live=image.live and move.new_upload,
        live_provenance=None,
        failed_replacement=None,
        jobs=[],
        updated_at=get_current_time(),
    )
