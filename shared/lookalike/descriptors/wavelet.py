"""The `wavelet` descriptor: subband norms, after SadeghianNejad, Shanbehzadeh and Sarafzadeh (2012)."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
import pywt
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features
from lookalike.imaging.arrays import DecodedImage, Floats, resize_image, to_float32

_ZERO_NORM_TOLERANCE = 1e-2
"""A smaller norm is floating-point error on a constant line, and must count as 0 in equation 3."""
_NOISE_FLOOR = 32
"""The approximate norm of a line of noise. The logarithm would amplify differences below it."""
_POOL_SIZE = 8


@dataclass(frozen=True, slots=True)
class WaveletDescriptor(Descriptor):
    """Subband norms of the H, S and V planes, each in [0, 255], at `size` × `size` pixels. It has no regions."""

    name: ClassVar[str] = "wavelet"
    size: int = 128
    wavelet: str = "db2"

    def get_decode_side(self, width: int, height: int) -> int:
        return self.size

    def extract_features(self, image: DecodedImage) -> Features:
        """Return the subband norms of `image` as the global vector."""
        hsv = cv2.cvtColor(resize_image(image.pixels, self.size, self.size), cv2.COLOR_RGB2HSV_FULL)
        norms = compute_subband_norms(hsv.transpose(2, 0, 1).astype(np.float32, order="C"), self.wavelet)
        return Features(norms.astype(np.float16), np.empty((0, 1), np.float16), np.empty((0, 4), np.float16))

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        """Return log norms, so that ratios become distances, averaged over adjacent lines to keep the index small."""
        logarithms = np.log(to_float32(global_vectors) + _NOISE_FLOOR).reshape(
            -1, global_vectors.shape[1] // _POOL_SIZE, _POOL_SIZE
        )
        pooled: Floats = logarithms.mean(axis=2)
        return pooled

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        """Return the mean ratio of the smaller norm to the larger, with 0/0 counted as 1 (equations 3 and 4)."""
        epsilon = np.float32(1e-20)
        query, stored = to_float32(query_vector) + epsilon, to_float32(global_vectors) + epsilon
        scores: Floats = (np.minimum(query, stored) / np.maximum(query, stored)).mean(axis=1)
        return scores


def compute_subband_norms(planes: Floats, wavelet: str) -> Floats:
    """Return the norms of the LL rows, LH rows and HL columns of each square plane, flattened (equations 1 and 2)."""
    approximation, (horizontal, vertical, _) = pywt.dwt2(planes, wavelet, mode="periodization")
    lines = np.stack([approximation, horizontal, vertical.swapaxes(1, 2)], axis=1)
    norms: Floats = np.sqrt(np.vecdot(lines, lines)).ravel()
    norms[norms < _ZERO_NORM_TOLERANCE] = 0
    return norms
