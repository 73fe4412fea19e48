"""Evidence, from their pixels and encodings, of which of two equivalent files was derived from the other."""

import io

import numpy as np
from PIL import Image, JpegImagePlugin

from lookalike.imaging.arrays import Pixels
from lookalike.matching.registration import get_size
from lookalike.matching.residuals import compute_luma, compute_rms_difference, fit_resampler, resize_lanczos

MAX_UPSCALE_DETAIL_RATIO = 0.3
MAX_UPSCALE_ERROR_RATIO = 0.75
SAMPLE_SIDE = 1024


def is_upscale(larger: Pixels, smaller: Pixels) -> bool:
    """Whether `larger` has no detail beyond the resolution of `smaller`."""
    larger, smaller = compute_luma(larger), compute_luma(smaller)
    scale = smaller.shape[1] / larger.shape[1]
    detail = _measure_detail(larger, scale)
    if detail < MAX_UPSCALE_DETAIL_RATIO * _measure_detail(smaller, scale):
        return True
    # A nearest-neighbour upscale has fine detail, but `smaller` predicts it.
    upscale_error, downscale_error = fit_resampler(smaller, larger)[0], fit_resampler(larger, smaller)[0]
    return upscale_error <= MAX_UPSCALE_ERROR_RATIO * max(detail, downscale_error)


def _measure_detail(plane: Pixels, scale: float) -> float:
    """Return the RMS of what a downscale by `scale` removes from `plane`."""
    width, height = get_size(plane)
    reduced = resize_lanczos(plane, (max(round(width * scale), 1), max(round(height * scale), 1)))
    return compute_rms_difference(plane, resize_lanczos(reduced, (width, height)))


def read_quantization_step(jpeg_data: bytes) -> float:
    """Return the mean step of the luma quantization table."""
    with JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg_data)) as image:
        return float(np.mean(image.quantization[min(image.quantization)]))


def measure_reencoding_error(jpeg_data: bytes, jpeg_frame: Pixels, source: Pixels) -> float:
    """Return the fraction of the difference from `jpeg_frame` that remains once `source` is encoded as `jpeg_data` is.

    It is near 0 if `jpeg_data`, whose decoded pixels are `jpeg_frame`, was encoded from `source`.
    """
    source, target = (np.ascontiguousarray(frame[:SAMPLE_SIDE, :SAMPLE_SIDE, :3]) for frame in (source, jpeg_frame))
    buffer = io.BytesIO()
    with JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg_data)) as image:
        tables = [table for _, table in sorted(image.quantization.items())]
        Image.fromarray(source).save(buffer, "JPEG", qtables=tables, subsampling=JpegImagePlugin.get_sampling(image))
    error = compute_rms_difference(np.asarray(Image.open(buffer)), target)
    return (error + 0.001) / (compute_rms_difference(source, target) + 0.001)
