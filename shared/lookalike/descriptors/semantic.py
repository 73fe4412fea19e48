"""The `semantic` descriptor: one vector from an image-text model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Features, TextDescriptor, compute_cosine_similarity
from lookalike.encoders.base import EncoderProvider
from lookalike.encoders.registry import CLIP, get_model_spec
from lookalike.imaging.arrays import DecodedImage, Floats, l2_normalize


@dataclass(frozen=True, slots=True)
class SemanticDescriptor(TextDescriptor):
    """The unit vector that the image tower of `model` gives to the full image. It has no regions."""

    encoders: EncoderProvider
    model: str = CLIP.id
    name: ClassVar[str] = "semantic"

    @property
    def model_id(self) -> str:
        return self.model

    @classmethod
    def get_default_parameters(cls, detail: str) -> dict[str, Any]:
        return {"model": CLIP.id}

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], encoders: EncoderProvider) -> Self:
        return cls(encoders, **parameters)

    def get_decode_side(self, width: int, height: int) -> int:
        return get_model_spec(self.model).preprocessing.input_size

    def extract_features(self, image: DecodedImage) -> Features:
        vector = self.encoders.get_image_encoder(self.model).encode_image(image.pixels)
        return Features(vector.astype(np.float16), np.empty((0, 1), np.float16), np.empty((0, 4), np.float16))

    def encode_text(self, text: str) -> Floats:
        return self.encoders.get_text_encoder(self.model).encode_text(text)

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        return l2_normalize(global_vectors)

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        return compute_cosine_similarity(query_vector, global_vectors)
