"""The searchable state: one entry per image and generation, with the revision that last changed it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from pymongo import ReplaceOne, UpdateOne

from lookalike.descriptors.base import Features
from lookalike.domain.records import (
    CollectionRecord,
    Document,
    Generation,
    ImageRecord,
    Upload,
    get_current_time,
    make_image_key,
)
from lookalike.runtime.serialization import deserialize_value, serialize_value
from lookalike.storage.database import Database

type GenerationFeatures = Mapping[int, Mapping[str, Features]]
"""One image's features, by generation number and descriptor name."""

TOMBSTONE_TTL = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Entry:
    """The data that one generation's index needs for one image. An entry with no `upload` is a tombstone."""

    id: str
    revision: int
    upload: Upload | None
    """Its `sha256`, `bytes`, `width` and `height` are always set."""
    metadata: str
    features: dict[str, Features]


def make_entry_key(key: str, generation: int) -> str:
    """Return the primary key of the entry for the image `key` in `generation`."""
    return f"{key}-{generation}"


class EntryRepository:
    """Stores entries. Write them in a transaction, with the `collection` that `increment_revision` returned."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._table = database.entries

    def iterate_since(self, uid: str, generation: int, revision: int) -> Iterator[Entry]:
        """Yield every entry with a revision greater than `revision`, in revision order. An image may repeat.

        Read the collection record first. After the iteration, the greater of its revision and the last entry's has been
        applied. After an interruption, restart from the same `revision`, or from the last entry's revision minus 1.
        """
        query = {"collection": uid, "generation": generation, "revision": {"$gt": revision}}
        with self._table.find(query, sort=["revision"], batch_size=1000) as documents:
            for document in documents:
                yield _parse_entry(document)

    def find_entry(self, image: ImageRecord, generation: int) -> Entry | None:
        """Return the entry or tombstone of `image` in `generation`."""
        document = self._table.find_one({"_id": make_entry_key(image.key, generation)})
        return _parse_entry(document) if document else None

    def iterate_entries(
        self, uid: str, generation: int, image_ids: Iterable[str], *, with_features: bool = True
    ) -> Iterator[Entry]:
        """Yield the entries and tombstones of `image_ids`, in any order. They have features only `with_features`."""
        keys = [make_entry_key(make_image_key(uid, image_id), generation) for image_id in image_ids]
        with self._table.find({"_id": {"$in": keys}}, None if with_features else {"descriptions": False}) as documents:
            yield from map(_parse_entry, documents)

    def has_entry(self, uid: str, image_id: str, generation: int) -> bool:
        """Return whether `image_id` has an entry or a tombstone in `generation`."""
        key = make_entry_key(make_image_key(uid, image_id), generation)
        return self._table.find_one({"_id": key}, ["_id"]) is not None

    def write_entries(
        self, collection: CollectionRecord, image_features: Sequence[tuple[ImageRecord, GenerationFeatures]]
    ) -> None:
        """Make each image's `live` upload searchable in each generation of `collection` for which it has features."""
        self._upsert_documents(
            [
                _build_base_document(collection, generation, image)
                | {"upload": image.live.to_document(), "metadata": image.metadata}
                | {"descriptions": serialize_features(features[generation.number])}
                for image, features in image_features
                for generation in collection.generations
                if image.live and generation.number in features
            ]
        )

    def write_tombstones(self, collection: CollectionRecord, images: Sequence[ImageRecord]) -> None:
        """Mark `images` as deleted in every generation of `collection`."""
        self._upsert_documents(
            [
                _build_base_document(collection, generation, image) | {"gone_at": get_current_time()}
                for image in images
                for generation in collection.generations
            ]
        )

    def update_metadata(self, collection: CollectionRecord, images: Sequence[ImageRecord]) -> None:
        """Copy the metadata of `images` to their entries, without changing the features."""
        self._table.bulk_write(
            [
                UpdateOne(
                    {"_id": make_entry_key(image.key, generation.number), "gone_at": None},
                    {"$set": {"metadata": image.metadata, "revision": collection.revision}},
                )
                for image in images
                for generation in collection.generations
            ]
        )

    def _upsert_documents(self, documents: Sequence[Document]) -> None:
        if documents:
            self._table.bulk_write(
                [ReplaceOne({"_id": document["_id"]}, document, upsert=True) for document in documents]
            )

    def purge_tombstones(self, max_age: timedelta = TOMBSTONE_TTL) -> None:
        """Delete tombstones older than `max_age`.

        `collection.horizon` is raised first, so a replica with a lower revision rebuilds its index.
        """
        expired_query = {"gone_at": {"$lte": get_current_time() - max_age}}
        max_revision_stage = {"$group": {"_id": "$collection", "revision": {"$max": "$revision"}}}
        for group in self._table.aggregate([{"$match": expired_query}, max_revision_stage]):
            self._database.collections.update_one({"_id": group["_id"]}, {"$max": {"horizon": group["revision"]}})
            self._table.delete_many(
                expired_query | {"collection": group["_id"], "revision": {"$lte": group["revision"]}}
            )


def serialize_features(features: Mapping[str, Features]) -> bytes:
    """Return MessagePack of each descriptor's three arrays. Changing this format needs a migration."""
    return serialize_value(
        {name: [value.global_vector, value.region_vectors, value.boxes] for name, value in features.items()}
    )


def deserialize_features(data: bytes) -> dict[str, Features]:
    """Invert `serialize_features`."""
    return {name: Features(*arrays) for name, arrays in deserialize_value(data).items()}


def _build_base_document(collection: CollectionRecord, generation: Generation, image: ImageRecord) -> Document:
    """Return the fields that entries and tombstones have in common."""
    return {
        "_id": make_entry_key(image.key, generation.number),
        "collection": collection.uid,
        "generation": generation.number,
        "revision": collection.revision,
        # A metadata update does not raise it, so that a watch can skip such changes.
        "content_revision": collection.revision,
        "id": image.id,
    }


def _parse_entry(document: Document) -> Entry:
    if "gone_at" in document:
        return Entry(document["id"], document["revision"], None, "{}", {})
    features = deserialize_features(document["descriptions"]) if "descriptions" in document else {}
    upload = Upload.model_validate(document["upload"])
    return Entry(document["id"], document["revision"], upload, document["metadata"], features)
