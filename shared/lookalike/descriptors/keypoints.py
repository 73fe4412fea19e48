"""The `keypoints` descriptor: the records from which an index finds the candidates of a copy."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features
from lookalike.imaging.arrays import DecodedImage, Floats
from lookalike.imaging.decoding.decoder import get_thumbnail_side
from lookalike.matching.keypoint_codes import encode_keypoints
from lookalike.matching.keypoints import detect_keypoints
from lookalike.matching.verification import resize_for_detection


@dataclass(frozen=True, slots=True)
class KeypointsDescriptor(Descriptor):
    """Up to `keypoint_count` keypoints, detected in the image reduced to `max_pixels`.

    Its region vectors are the records of `keypoint_codes`. It has no boxes and no vectors to rank by.
    """

    keypoint_count: int = 350
    max_pixels: int = 100_000
    name: ClassVar[str] = "keypoints"

    def get_decode_side(self, width: int, height: int) -> int:
        return get_thumbnail_side(width, height)

    def extract_features(self, image: DecodedImage) -> Features:
        keypoints = detect_keypoints(resize_for_detection(image.pixels, self.max_pixels), self.keypoint_count)
        records = encode_keypoints(keypoints)[: self.keypoint_count]
        return Features(np.empty(0, np.float16), records, np.empty((len(records), 0), np.float16))

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        return global_vectors.astype(np.float32)

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        return np.ones(len(global_vectors), np.float32)

    def decode_instances(self, region_vectors: NDArray[Any]) -> Floats:
        return np.empty((len(region_vectors), 0), np.float32)
