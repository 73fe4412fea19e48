"""Conversion from any mode, bit depth and color profile to 8-bit sRGB."""

import io
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

from lookalike.imaging.decoding.cicp import CicpTransform, read_cicp
from lookalike.imaging.decoding.ranges import quantize_samples, select_gray_range
from lookalike.imaging.decoding.strips import iterate_all_bands


class ColorConverter:
    """Converts the bands of one image to sRGB, with the same sample range and transform for all bands."""

    def __init__(self, image: Image.Image, data: bytes) -> None:
        cicp, profile = read_cicp(image, data), image.info.get("icc_profile")
        self._mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        self._range: tuple[float, float] | None = None
        if image.mode.startswith(("I", "F")):
            values = map(np.asarray, iterate_all_bands(image, data))
            self._range = (0, 65535) if cicp and cicp.is_hdr else select_gray_range(values, image.mode == "F")
        self._to_srgb: CicpTransform | ImageCms.ImageCmsTransform | None = None
        if cicp and not cicp.is_srgb:
            bands = iterate_all_bands(image, data)
            self._to_srgb = CicpTransform(
                cicp, (_quantize_band(band, *self._range) if self._range else band for band in bands)
            )
        elif not cicp and profile and isinstance(profile, bytes):
            self._to_srgb = _get_icc_transform(profile, self._mode)

    @property
    def has_wide_gamut_profile(self) -> bool:
        """Whether an RGB profile other than sRGB is applied, which can clip colors."""
        return self._mode == "RGB" and isinstance(self._to_srgb, ImageCms.ImageCmsTransform)

    def convert_band(self, band: Image.Image, factor: int) -> tuple[Image.Image, Image.Image | None]:
        """Return the sRGB channels and the straight alpha channel of `band`, reduced by `factor`."""
        if self._range:
            band = _quantize_band(band, *self._range)
        alpha = None
        if band.has_transparency_data:
            band = _convert_mode(band, "RGBA").reduce(factor)
            band, alpha = band.convert(self._mode), band.getchannel("A")
        else:
            band = _convert_mode(band, self._mode)
            band = band.reduce(factor) if factor > 1 else band
        return self._to_srgb.apply(band) if self._to_srgb else _convert_mode(band, "RGB"), alpha


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _quantize_band(band: Image.Image, black: float, white: float) -> Image.Image:
    """Quantize the single-channel `band` from the range `black` to `white` to 8 bits, preserving its color key."""
    values = np.asarray(band)
    gray = Image.fromarray(quantize_samples(values, black, white))
    if "transparency" in band.info:
        gray.putalpha(Image.fromarray(values != band.info["transparency"]))
    return gray


def _get_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from the ICC `profile` to sRGB, cached if the profile is under 1 MiB."""
    # Most collections reuse a few small profiles. Caching large ones would take too much memory.
    return (_build_icc_transform if len(profile) < 2**20 else _build_icc_transform.__wrapped__)(profile, mode)


@lru_cache(maxsize=16)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform to sRGB. Return None if `profile` is invalid, not for `mode`, or equivalent to sRGB."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    rgb_cube = Image.fromarray(
        np.mgrid[:256:51, :256:51, :256:51].astype(np.uint8).reshape(3, 1, -1).transpose(1, 2, 0)
    )
    test_image = rgb_cube.convert(mode)
    difference = cv2.absdiff(np.asarray(transform.apply(test_image)), np.asarray(test_image.convert("RGB")))
    return transform if difference.max() > 2 else None
