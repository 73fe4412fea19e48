"""DINOv2-small inference: one class token for the image, and one token for each patch."""

from functools import lru_cache

import cv2
import numpy as np

from lookalike.encoders.base import GraphInputs, ImagePreprocessing, Precision
from lookalike.encoders.patches import split_patches
from lookalike.encoders.session import Session
from lookalike.imaging.arrays import Floats, Pixels, l2_normalize, resize_image

PATCH_SIZE = 14
DIMENSION = 384
PREPROCESSING = ImagePreprocessing(
    input_size=196, patch_size=PATCH_SIZE, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


class Dinov2Preprocessor:
    """Converts pixels to graph inputs, using the learned `position_table`, shape (37, 37, 384)."""

    def __init__(self, position_table: Floats) -> None:
        self._position_table = position_table
        self._get_positions = lru_cache(maxsize=32)(self._interpolate_positions)

    def create_inputs(self, pixels: Pixels) -> GraphInputs:
        """Return the inputs for `pixels`, shape (height, width, 3), whose sides are multiples of `PATCH_SIZE`."""
        positions = self._get_positions(pixels.shape[0] // PATCH_SIZE, pixels.shape[1] // PATCH_SIZE)
        return {"patches": split_patches(pixels, PATCH_SIZE), "positions": positions}

    def _interpolate_positions(self, row_count: int, column_count: int) -> Floats:
        # OpenCV's bicubic kernel equals PyTorch's, but accepts only 4 channels per call.
        groups = np.split(self._position_table, DIMENSION // 4, axis=2)
        resized = [cv2.resize(group, (column_count, row_count), interpolation=cv2.INTER_CUBIC) for group in groups]
        return np.concatenate(resized, axis=2, dtype=np.float32).reshape(-1, DIMENSION)


class Dinov2Encoder:
    """An `ImageEncoder` that also returns patch tokens."""

    def __init__(self, session: Session, preprocessor: Dinov2Preprocessor) -> None:
        self._session = session
        self._preprocessor = preprocessor
        self.precision: Precision = session.precision

    def encode_tokens(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Encode `pixels`, shape (height, width, 3), whose sides must be multiples of 14.

        Returns:
            The class token, shape (384,), and the patch tokens, shape (height / 14, width / 14, 384), after the final
            layer norm and not normalized to unit length.
        """
        (tokens,) = self._session.run_graph(self._preprocessor.create_inputs(pixels))
        return tokens[0], tokens[1:].reshape(len(pixels) // PATCH_SIZE, -1, DIMENSION)

    def encode_image(self, pixels: Pixels) -> Floats:
        """Return the unit class token, shape (384,), of `pixels`, shape (height, width, 3), resized to a square."""
        class_token, _ = self.encode_tokens(resize_image(pixels, PREPROCESSING.input_size, PREPROCESSING.input_size))
        return l2_normalize(class_token)
