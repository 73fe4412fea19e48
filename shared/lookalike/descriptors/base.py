"""The `Descriptor` protocol and the feature containers that descriptors produce."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from lookalike.encoders.base import EncoderProvider
from lookalike.imaging.arrays import DecodedImage, Floats, Rows, l2_normalize, to_float32
from lookalike.imaging.decoding.decoder import get_thumbnail_side


@dataclass(frozen=True, slots=True)
class Features:
    """One descriptor's output for one image, in the dtypes in which it is stored.

    Attributes:
        global_vector: Shape (dimension,). The descriptor fixes the dimension.
        region_vectors: One row per region, possibly none. The descriptor chooses the dtype.
        boxes: Shape (regions, 4), the `NormalizedBox` of each region. Keypoints have no box columns.
    """

    global_vector: NDArray[np.float16]
    region_vectors: NDArray[Any]
    boxes: NDArray[np.float16]


@dataclass(frozen=True, slots=True)
class FeatureBatch:
    """The features of many images. The regions of image i are `region_vectors[starts[i] : starts[i + 1]]`."""

    global_vectors: NDArray[np.float16]
    region_vectors: NDArray[Any]
    boxes: NDArray[np.float16]
    starts: Rows

    @classmethod
    def from_features(cls, image_features: Sequence[Features]) -> Self:
        """Concatenate the features of one or more images."""
        return cls(
            np.stack([features.global_vector for features in image_features]),
            np.concatenate([features.region_vectors for features in image_features]),
            np.concatenate([features.boxes for features in image_features]),
            np.cumsum([0, *(len(features.region_vectors) for features in image_features)]),
        )

    def __len__(self) -> int:
        return len(self.global_vectors)

    def __getitem__(self, index: int) -> Features:
        regions = slice(self.starts[index], self.starts[index + 1])
        return Features(self.global_vectors[index], self.region_vectors[regions], self.boxes[regions])


class Descriptor(Protocol):
    """Extracts features from images and compares them.

    An implementation is a hashable, frozen dataclass that subclasses this protocol. The default methods suit a
    descriptor without a model, whose fields are the parameters that a generation stores.

    Attributes:
        name: The key in `lookalike.methods.DESCRIPTORS`.
    """

    name: ClassVar[str]

    @property
    def model_id(self) -> str | None:
        """The model that `extract_features` runs, or None if it runs none."""
        return None

    @classmethod
    def get_default_parameters(cls, detail: str) -> dict[str, Any]:
        """Return the parameters that a new generation stores at this `detail` level."""
        return {field.name: field.default for field in fields(cls)}  # type: ignore[arg-type]

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], encoders: EncoderProvider) -> Self:
        """Create the descriptor from a generation's stored `parameters`, without loading a model."""
        return cls(**parameters)

    def for_queries(self) -> Self:
        """Return the variant for query images, which may omit features that only stored images need."""
        return self

    def get_decode_side(self, width: int, height: int) -> int:
        """Return the shorter side, in pixels, at which to decode an image of `width` × `height`."""

    def extract_features(self, image: DecodedImage) -> Features:
        """Return the features of `image`."""

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        """Return one vector per image for the index, such that a small L2 distance implies a high similarity."""

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        """Return the exact score of each of `global_vectors`: at most 1, and 1 if it equals `query_vector`."""

    def center_vectors(self, index_vectors: Floats, mean: Floats) -> Floats:
        """Return `index_vectors` minus a collection's `mean` vector, as unit vectors for neighbor graphs."""
        return l2_normalize(index_vectors - mean)

    def decode_instances(self, region_vectors: NDArray[Any]) -> Floats:
        """Convert stored `region_vectors` to the instances that EM-DD trains on and the index searches by L2."""
        return to_float32(region_vectors)


class TextDescriptor(Descriptor, Protocol):
    """A descriptor whose images can be compared with a text."""

    def encode_text(self, text: str) -> Floats:
        """Return a vector whose inner product with an image's index vector is their cosine similarity.

        Raises InvalidError if the model cannot represent `text`.
        """


def compute_cosine_similarity(query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
    """Return the cosine similarities, computed from distances so that an identical vector scores exactly 1."""
    differences = l2_normalize(global_vectors)
    differences -= l2_normalize(query_vector)
    return np.asarray(1 - np.vecdot(differences, differences) / 2, np.float32)


def get_shared_decode_side(descriptors: Iterable[Descriptor], width: int, height: int) -> int:
    """Return the shorter side, in pixels, that suffices for the thumbnail and for all `descriptors`.

    A query image decoded at this side gets the same features as it would if it were stored.
    """
    return max(
        [get_thumbnail_side(width, height), *(descriptor.get_decode_side(width, height) for descriptor in descriptors)]
    )
