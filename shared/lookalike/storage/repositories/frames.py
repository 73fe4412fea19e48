"""The features of the pages, figures and animation frames of uploads, apart from the first frame's own.

A frame is stored before its upload becomes searchable, and has no revision: a replica reads it when it applies the
upload's entry. So one small write publishes, patches or deletes a file of any length. The thumbnail of a frame after
frame 0 is referenced as long as any generation has a document for that frame.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pymongo import ReplaceOne

from lookalike.descriptors.base import Features
from lookalike.domain.records import Document, Upload, get_thumbnail_name, make_frame_token, parse_frame_token
from lookalike.storage.database import Database
from lookalike.storage.files.base import FileStore
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.entries import deserialize_features, serialize_features

PAGE_SIZE = 500


@dataclass(frozen=True, slots=True)
class FramePart:
    """The features of a full frame, or of the figure at `rect`: x, y, width and height in pixels of the frame."""

    rect: list[int] | None
    features: Mapping[str, Features]


@dataclass(frozen=True, slots=True)
class StoredFrame:
    """One frame in one generation. A blank page has no `parts`, and frame 0 has only those of its figures."""

    frame: int
    width: int
    height: int
    parts: Sequence[FramePart]


def get_staged_count(lease: Lease, document: Document) -> int:
    """Return the number of frames that earlier leases stored for `document`, one of the images of `lease`."""
    return int(document["work"][lease.stage].get("frames", 0))


def list_thumbnail_names(documents: Collection[Document]) -> list[str]:
    """Return the file names of the thumbnails that the frame `documents` reference."""
    return [get_thumbnail_name(document["token"], document["frame"]) for document in documents if document["frame"]]


class FrameRepository:
    """Stores frames by upload token, generation and frame number."""

    def __init__(self, database: Database) -> None:
        self._database, self._table = database, database.frames

    def write_frame(self, lease: Lease, key: str, upload: Upload, frames: Mapping[int, StoredFrame]) -> bool:
        """Store one frame of `upload`, given by generation number. Return False if `lease` has lost the image `key`.

        This progress resets the image's attempt count, so that only repeated crashes on one frame fail it.
        """
        documents = [_build_document(lease.collection, upload, *item) for item in frames.items()]
        work_field = f"work.{lease.stage}"

        def write_documents() -> bool:
            progress = {"$set": {f"{work_field}.attempts": [lease.token]}, "$inc": {f"{work_field}.frames": 1}}
            if not self._database.images.update_one(lease.build_filter([key]), progress).matched_count:
                return False
            self._table.bulk_write([ReplaceOne({"_id": entry["_id"]}, entry, upsert=True) for entry in documents])
            return True

        return self._database.run_transaction(write_documents)

    def discard_frames(self, lease: Lease, key: str, upload: Upload, files: FileStore) -> None:
        """Remove the frames of `upload`, which has failed, unless `lease` has lost the image `key`."""
        # This is a write, because a majority read may not see a lease yet.
        reset = {"$unset": {f"work.{lease.stage}.frames": ""}}
        if self._database.images.update_one(lease.build_filter([key]), reset).matched_count:
            self.remove_frames({"token": upload.token}, files)

    def list_frame_numbers(self, upload: Upload, generation: int) -> set[int]:
        """Return the frames of `upload` that are stored in `generation`."""
        return set(self._table.distinct("frame", {"token": upload.token, "generation": generation}))

    def has_other_content(self, upload: Upload, generation: int) -> bool:
        """Return whether the stored frames come from a file with another hash, as one read in place can change."""
        document = self._table.find_one({"token": upload.token, "generation": generation}, ["sha256"])
        return document is not None and document["sha256"] != upload.sha256

    def find_frame(self, upload: Upload, generation: int, frame: int) -> StoredFrame | None:
        document = self._table.find_one({"_id": _make_key(upload.token, generation, frame), "sha256": upload.sha256})
        return _parse_frame(document) if document else None

    def find_preceding_frame(self, token: str, generation: int, frame: int) -> int:
        """Return the last stored frame up to `frame`, or 0. An animation frame that is not stored has no thumbnail."""
        query = {"token": token, "generation": generation, "frame": {"$lte": frame}}
        document = self._table.find_one(query, ["frame"], sort=[("frame", -1)])
        return document["frame"] if document else 0

    def iterate_documents(self, token: str, generation: int) -> Iterator[Document]:
        """Yield the frame documents of the upload `token` in `generation`, in frame order."""
        with self._table.find({"token": token, "generation": generation}, sort=["frame"], batch_size=100) as documents:
            yield from documents

    def iterate_entry_frames(self, entries: Iterable[Document]) -> Iterator[Document]:
        """Yield the frame documents that belong to the entry documents `entries`."""
        for entry in entries:
            if "frame_count" in entry.get("upload", {}):
                yield from self.iterate_documents(entry["upload"]["token"], entry["generation"])

    def iterate_frames(self, token: str, generation: int) -> Iterator[StoredFrame]:
        return map(_parse_frame, self.iterate_documents(token, generation))

    def iterate_selected_frames(
        self, frames: Iterable[tuple[str, int]], generation: int
    ) -> Iterator[tuple[str, StoredFrame]]:
        """Yield the upload token and the stored frame of each (token, frame) in `frames` that exists, in any order."""
        keys = [_make_key(token, generation, frame) for token, frame in frames]
        with self._table.find({"_id": {"$in": keys}}) as documents:
            yield from ((document["token"], _parse_frame(document)) for document in documents)

    def find_referenced_thumbnails(self, names: Collection[str], excluded_keys: Collection[str] = ()) -> set[str]:
        """Return the file names among `names` that a frame references, other than the frames `excluded_keys`."""
        frames = [parse_frame_token(name.removesuffix(".jpg")) for name in names]
        query = {
            "token": {"$in": list({token for token, frame in frames if frame})},
            "frame": {"$in": list({frame for _, frame in frames if frame})},
            "_id": {"$nin": list(excluded_keys)},
        }
        return set(names).intersection(list_thumbnail_names(self._table.find(query, ["token", "frame"]).to_list()))

    def remove_frames(self, query: Document, files: FileStore) -> None:
        """Delete the frames that match `query`, and the thumbnails that only they reference, a page at a time."""
        while documents := self._table.find(query, ["token", "frame"], limit=PAGE_SIZE).to_list():
            keys, names = [document["_id"] for document in documents], set(list_thumbnail_names(documents))
            files.remove_files(names - self.find_referenced_thumbnails(names, keys))
            self._table.delete_many({"_id": {"$in": keys}})


def _make_key(token: str, generation: int, frame: int) -> str:
    return f"{make_frame_token(token, frame)}-{generation}"


def _build_document(uid: str, upload: Upload, generation: int, frame: StoredFrame) -> Document:
    return {
        "_id": _make_key(upload.token, generation, frame.frame),
        "collection": uid,
        "generation": generation,
        "token": upload.token,
        "sha256": upload.sha256,
        "frame": frame.frame,
        "width": frame.width,
        "height": frame.height,
        "parts": [{"rect": part.rect, "descriptions": serialize_features(part.features)} for part in frame.parts],
    }


def _parse_frame(document: Document) -> StoredFrame:
    parts = [FramePart(part["rect"], deserialize_features(part["descriptions"])) for part in document["parts"]]
    return StoredFrame(document["frame"], document["width"], document["height"], parts)
