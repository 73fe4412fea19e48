"""The entities that represent a row in Milvus.

Each vector space, which is the global or the region vectors of one descriptor, is one Milvus collection. An entity is
one vector with a copy of its image's filter attributes. It is inserted by one batch, and never updated.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pymilvus import CollectionSchema, DataType, FieldSchema

from lookalike.descriptors.base import Descriptor
from lookalike.models.base import MAX_ID_LENGTH
from lookalike.runtime.serialization import deserialize_value, serialize_value
from lookalike_query.index.base import IndexedImage, Upsert, make_row_key
from lookalike_query.index.milvus.filters import MAX_TERMS, decode_id, encode_attributes, encode_id, hash_text

type Entity = dict[str, Any]
type VectorKind = Literal["global", "regions"]
type GlobalVectors = Mapping[str, NDArray[np.float16]]
"""The global vectors of one row, by descriptor name."""

ADDRESS_FIELDS = ["image_id", "frame", "figure"]
MARKER_ID = ""
"""The image id of a marker, which no image has."""


class RowAddress(NamedTuple):
    """Identifies a row in every version of its image."""

    image_id: str
    frame: int = 0
    figure: int = 0

    @classmethod
    def from_image(cls, image: IndexedImage) -> Self:
        return cls(image.id, image.frame, image.figure)

    @classmethod
    def from_entity(cls, entity: Entity) -> Self:
        return cls(decode_id(entity["image_id"]), entity["frame"], entity["figure"])

    @property
    def row_hash(self) -> int:
        return hash_text(make_row_key(*self))


def make_space_name(descriptor_name: str, kind: VectorKind) -> str:
    return f"{re.sub(r'[^A-Za-z0-9]', '_', descriptor_name)}_{kind}"


def get_primary_space(descriptors: Mapping[str, Descriptor]) -> str:
    """Return the space that has one entity for each row, with its `global_vectors`, and answers scalar queries."""
    return make_space_name(max(descriptors, default=""), "global")


def create_schema(dimension: int) -> CollectionSchema:
    return CollectionSchema(
        [
            FieldSchema("key", DataType.INT64, is_primary=True),
            FieldSchema("batch", DataType.INT64),
            FieldSchema("image_id", DataType.VARCHAR, max_length=8 * MAX_ID_LENGTH),
            FieldSchema("frame", DataType.INT32),
            FieldSchema("figure", DataType.INT32),
            FieldSchema("row_hash", DataType.INT64),
            # Every entity repeats the attributes, which would otherwise take more memory than the vectors.
            FieldSchema(
                "terms", DataType.ARRAY, element_type=DataType.INT64, max_capacity=MAX_TERMS, mmap_enabled=True
            ),
            FieldSchema("bounds", DataType.JSON, mmap_enabled=True),
            FieldSchema("is_oversized", DataType.BOOL),
            # The catalog overwrites an entry, so only this field can tell what to subtract from the sums.
            FieldSchema("global_vectors", DataType.VARCHAR, max_length=65_535, mmap_enabled=True),
            FieldSchema("vector", DataType.FLOAT_VECTOR, dim=dimension),
        ]
    )


def iterate_entities(upsert: Upsert, descriptors: Mapping[str, Descriptor]) -> Iterator[tuple[str, Entity]]:
    """Yield the space and the entity of each vector of `upsert`, without `key` and `batch`."""
    fields = _encode_address(RowAddress.from_image(upsert.image)) | encode_attributes(upsert.image.list_field_values())
    primary_space = get_primary_space(descriptors)
    for name, descriptor in descriptors.items():
        features, space = upsert.features[name], make_space_name(name, "global")
        entity = fields | {"vector": descriptor.compute_index_vectors(features.global_vector[None])[0]}
        if space == primary_space:
            entity["global_vectors"] = base64.b64encode(
                serialize_value(get_global_vectors(upsert, descriptors))
            ).decode()
        yield space, entity
        if len(features.region_vectors):
            for instance in descriptor.decode_instances(features.region_vectors):
                yield make_space_name(name, "regions"), fields | {"vector": instance}


def create_marker(dimension: int) -> Entity:
    """Return a marker, without `key` and `batch`."""
    return _encode_address(RowAddress(MARKER_ID)) | encode_attributes([]) | {"vector": np.zeros(dimension, np.float32)}


def get_global_vectors(upsert: Upsert, descriptors: Mapping[str, Descriptor]) -> GlobalVectors:
    return {name: upsert.features[name].global_vector for name in descriptors}


def decode_global_vectors(entity: Entity) -> GlobalVectors:
    """Return the `global_vectors` of an entity of the primary space."""
    return dict(deserialize_value(base64.b64decode(entity["global_vectors"])))


def _encode_address(address: RowAddress) -> Entity:
    return address._asdict() | {
        "image_id": encode_id(address.image_id),
        "row_hash": address.row_hash,
        "global_vectors": "",
    }
