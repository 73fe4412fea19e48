"""Camera RAW files, developed by LibRaw."""

import io
import re

import cv2
from threadpoolctl import threadpool_limits

from lookalike.errors import UnreadableError
from lookalike.imaging.decoding.sample_arrays import ArrayImage, Samples

RAW_SIGNATURE = re.compile(
    rb"II\*\0....CR|....ftypcrx |II\x1a\0\0\0HEAPCCDR"  # Canon CR2, CR3 and CRW.
    rb"|FUJIFILM|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|II\*\0....IIII",  # RAF, ORF, RW2, MRW, X3F and IIQ.
    re.DOTALL,
)
"""The other RAW formats start like any TIFF file, and are recognized by their tags."""
_SRGB_GAMMA = (2.4, 12.92)


class RawImage(ArrayImage):
    """A camera RAW file, developed to 8-bit sRGB with the camera's white balance."""

    format = "RAW"
    has_camera_metadata = True
    has_extra_data = True

    def __init__(self, data: bytes, media_type: str = "image/x-dcraw") -> None:
        import rawpy

        self._raw = rawpy.RawPy()
        try:
            self._raw.open_buffer(io.BytesIO(data))
        except rawpy.LibRawError as error:
            raise _create_unreadable_error() from error
        sizes = self._raw.sizes
        width = round(sizes.width * max(sizes.pixel_aspect, 1))
        height = round(sizes.height / min(sizes.pixel_aspect, 1))
        super().__init__((height, width) if sizes.flip & 4 else (width, height), "RGB")
        self.media_type = media_type
        self._is_half_size = False

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> tuple[str, tuple[int, int, float, float]]:
        """Skip demosaicing: each 2 × 2 block of the sensor becomes one pixel."""
        width, height = self.size
        self._is_half_size, self._size = True, ((width + 1) // 2, (height + 1) // 2)
        return self.mode, (0, 0, width / 2, height / 2)

    def read_samples(self) -> Samples:
        """Develop the sensor data to RGB of shape (height, width, 3)."""
        import rawpy

        try:
            # With more than one thread, OpenMP can deadlock in a forked worker.
            with self._raw, threadpool_limits(1, "openmp"):
                pixels = self._raw.postprocess(use_camera_wb=True, gamma=_SRGB_GAMMA, half_size=self._is_half_size)
        except rawpy.LibRawError as error:
            raise _create_unreadable_error() from error
        if pixels.shape[2] == 1:
            pixels = pixels.repeat(3, axis=2)
        # LibRaw ignores `half_size` for sensors without a color filter array, and resamples diagonal sensors.
        if pixels.shape[1::-1] != self.size:
            return cv2.resize(pixels, self.size, interpolation=cv2.INTER_AREA)
        return pixels


def _create_unreadable_error() -> UnreadableError:
    return UnreadableError(
        "The camera RAW file is damaged, or LibRaw does not support its camera or compression. "
        "Export it as a JPEG or TIFF file."
    )
