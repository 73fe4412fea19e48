"""The image side of an image-text model: a fixed-size input and one pooled output vector."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike.encoders.base import GraphInputs, ImagePreprocessing, Precision
from lookalike.encoders.checkpoint import Checkpoint
from lookalike.encoders.patches import generate_calibration_images, split_patches
from lookalike.encoders.session import Session
from lookalike.encoders.transformer import TransformerBuilder
from lookalike.imaging.arrays import Floats, Pixels, l2_normalize

_REDUCING_GAP = 3.0
"""Pillow first reduces by a whole factor, down to this multiple of the target size, which is faster on large images."""


@dataclass(frozen=True, slots=True)
class PooledImageTower:
    """A `Tower` that maps an image to one vector.

    Attributes:
        preprocessing: The input's geometry and normalization.
        resampling: The antialiasing filter of the model's published preprocessor.
        add_layers: Maps uint8 patches, shape (patch_count, patch_size² * 3), to the output,
            shape (1, dimension).
        min_int8_cosine: See `Tower`.
    """

    preprocessing: ImagePreprocessing
    resampling: Image.Resampling
    add_layers: Callable[[TransformerBuilder, str], str]
    min_int8_cosine: float

    def write_assets(self, checkpoint: Checkpoint, directory: Path) -> None:
        """Write nothing, because the graph holds all weights."""

    def create_calibration_inputs(self, directory: Path) -> list[GraphInputs]:
        """Return the inputs for the generated calibration images."""
        return [self.create_inputs(image) for image in generate_calibration_images(self.preprocessing.input_size)]

    def define_graph(self, builder: TransformerBuilder) -> str:
        """Map `patches` to the image's vector, shape (1, dimension)."""
        input_size, patch_size = self.preprocessing.input_size, self.preprocessing.patch_size
        patches = builder.graph.add_input("patches", np.uint8, [(input_size // patch_size) ** 2, patch_size**2 * 3])
        return self.add_layers(builder, patches)

    def create_encoder(self, session: Session, directory: Path) -> PooledImageEncoder:
        """Wrap `session` in an encoder."""
        return PooledImageEncoder(session, self)

    def create_inputs(self, pixels: Pixels) -> GraphInputs:
        """Resize `pixels`, shape (height, width, 3), and split the result into patches."""
        size = self.preprocessing.input_size
        resized = Image.fromarray(pixels).resize((size, size), self.resampling, reducing_gap=_REDUCING_GAP)
        return {"patches": split_patches(np.asarray(resized), self.preprocessing.patch_size)}


class PooledImageEncoder:
    """The `ImageEncoder` of a `PooledImageTower`."""

    def __init__(self, session: Session, tower: PooledImageTower) -> None:
        self._session = session
        self._tower = tower
        self.precision: Precision = session.precision

    def encode_image(self, pixels: Pixels) -> Floats:
        """Return the unit vector, shape (dimension,), of sRGB `pixels`, shape (height, width, 3), of any size."""
        (output,) = self._session.run_graph(self._tower.create_inputs(pixels))
        return l2_normalize(output[0])
