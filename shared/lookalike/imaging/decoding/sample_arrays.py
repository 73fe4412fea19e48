"""The base class of images that a library other than Pillow decodes into a NumPy array."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lookalike.imaging.decoding.ranges import SampleRange, quantize_samples

type Samples = NDArray[Any]

MODE_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class ArrayImage(Image.Image):
    """One frame whose header has been read. The first `crop` decodes it, and each `crop` returns 8 bits per sample.

    `crop` is the only method of `Image.Image` that has access to the pixels.
    """

    media_type: str
    n_frames = 1
    decoded_byte_count = 0
    """The size of the decoder's output, if the pixel count alone does not bound it."""
    is_lossless = True
    has_camera_metadata = False
    has_extra_data = False
    """Whether the file has deeper samples or more channels than `crop` returns."""
    is_premultiplied = False
    alpha_maximum: float = 255

    def __init__(self, size: tuple[int, int], mode: str) -> None:
        super().__init__()
        if min(size) < 1:
            raise ValueError(f"its size is {size[0]} × {size[1]}")
        self._size, self._mode = size, mode

    def read_samples(self) -> Samples:
        """Decode the frame to shape (height, width, channels), with the channels of `mode`."""
        raise NotImplementedError

    def select_range(self, color_samples: Samples) -> SampleRange:
        """Return the values of `color_samples` that map to black and to white."""
        return 0, 255

    def open_frame(self, index: int) -> Self:
        """Return the frame at `index` as an undecoded image."""
        return self

    def set_orientation(self, exif_orientation: int) -> None:
        self.getexif()[ExifTags.Base.Orientation] = exif_orientation

    def crop(self, box: tuple[float, float, float, float] | None = None) -> Image.Image:
        """Return the pixels within `box` (left, top, right, bottom), quantized to 8 bits."""
        left, top, right, bottom = map(int, box or (0, 0, *self.size))
        samples, sample_range = self._decoded
        color_samples, alpha_samples = self._split_alpha(samples[top:bottom, left:right])
        pixels = quantize_samples(color_samples, *sample_range)
        if alpha_samples.size:
            pixels = np.dstack([pixels, quantize_samples(alpha_samples, 0, self.alpha_maximum)])
        stored_mode = self.mode.replace("A", "a") if self.is_premultiplied else self.mode
        return Image.frombytes(stored_mode, (right - left, bottom - top), pixels.tobytes()).convert(self.mode)

    @cached_property
    def _decoded(self) -> tuple[Samples, SampleRange]:
        """The frame's samples and their display range."""
        samples = self.read_samples()
        if samples.shape != (expected_shape := (self.height, self.width, len(self.getbands()))):
            raise ValueError(f"its samples have shape {samples.shape}, but its header declares {expected_shape}")
        return samples, self.select_range(self._split_alpha(samples)[0])

    def _split_alpha(self, samples: Samples) -> tuple[Samples, Samples]:
        """Return views of the color channels and of the alpha channel, which is empty if `mode` has none."""
        color_count = len(self.mode.removesuffix("A"))
        return samples[..., :color_count], samples[..., color_count:]


def count_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


def get_nominal_maximum(dtype: np.dtype[Any], bit_depth: int) -> int:
    """Return the sample value of full intensity."""
    return 1 if dtype.kind == "f" else (1 << (bit_depth - (dtype.kind == "i"))) - 1
