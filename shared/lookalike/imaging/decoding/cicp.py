"""Converts color that is described by ITU-T H.273 code points (CICP, `nclx`) to sRGB, with HDR tone mapping."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookalike.imaging.arrays import Floats

LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408.
_HLG_PEAK_NITS = 1000
_PEAK_QUANTILE = 0.999
_PQ_M1, _PQ_M2, _PQ_C1, _PQ_C2, _PQ_C3 = 2610 / 16384, 2523 / 32, 107 / 128, 2413 / 128, 2392 / 128
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_P3_PRIMARIES = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_WIDE_PRIMARIES = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 11: _P3_PRIMARIES, 12: _P3_PRIMARIES}
_D65 = (0.3127, 0.3290)
_ICC_CICP_TAG = b"cicp\0\0\0\0"


class Cicp(NamedTuple):
    """The H.273 code points of an image's color primaries and transfer function."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def is_srgb(self) -> bool:
        """Like browsers, this treats the SDR video transfer functions as sRGB's."""
        return self.primaries not in _WIDE_PRIMARIES and self.transfer not in (LINEAR, PQ, HLG)


def read_cicp(image: Image.Image, data: bytes) -> Cicp | None:
    """Return the code points that determine the colors of `image`, or None if its ICC profile or sRGB does."""
    if cicp := image.info.get("cicp"):
        return Cicp(*cicp)
    profile = image.info.get("icc_profile")
    if nclx := image.info.get("nclx_profile"):
        cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    elif image.format == "AVIF":
        import imagecodecs

        with suppress(imagecodecs.AvifError):
            header = imagecodecs.avif_info(data)
            cicp = Cicp(header["primaries"], header["transfer"])
    if not (profile and isinstance(profile, bytes)):
        return cicp
    if not (cicp and cicp.is_hdr) and len(code_points := profile.partition(_ICC_CICP_TAG)[2][:2]) == 2:
        cicp = Cicp(*code_points)
    return cicp if cicp and cicp.is_hdr else None


class CicpTransform:
    """Converts bands with the code points `cicp` to sRGB.

    `bands` must cover the full image. It is read only for HDR, to measure the peak luminance.
    """

    def __init__(self, cicp: Cicp, bands: Iterable[Image.Image]) -> None:
        self._transfer = cicp.transfer
        self._linear_table = _decode_transfer(np.linspace(0, 1, 256, dtype=np.float32), cicp.transfer)
        source_matrix = _compute_xyz_matrix(_WIDE_PRIMARIES.get(cicp.primaries, _SRGB_PRIMARIES))
        self._gamut_matrix = np.linalg.solve(_compute_xyz_matrix(_SRGB_PRIMARIES), source_matrix)
        self._peak = 1.0
        if cicp.is_hdr:
            self._peak = float(self._linearize_pixels(np.full((1, 1, 3), _measure_peak_code(bands), np.uint8)).max())

    def apply(self, band: Image.Image) -> Image.Image:
        """Return `band` tone-mapped and converted to 8-bit sRGB."""
        light = self._linearize_pixels(np.asarray(band.convert("RGB")))
        if self._peak > 1:
            max_channel = np.maximum(light.max(axis=2, keepdims=True), 1e-6)
            light *= _compress_highlights(max_channel, self._peak) / max_channel
        encoded = encode_srgb(np.asarray(cv2.transform(light, self._gamut_matrix), np.float32))
        return Image.fromarray(np.rint(encoded * 255).astype(np.uint8))

    def _linearize_pixels(self, pixels: NDArray[np.uint8]) -> Floats:
        """Return display light, where 1 is SDR white."""
        light = self._linear_table[pixels]
        if self._transfer == HLG:  # The OOTF of ITU-R BT.2100, with a system gamma of 1.2.
            light *= (light @ _BT2020_LUMINANCE)[..., None] ** 0.2 * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS)
        return light


def encode_srgb(light: Floats) -> Floats:
    """Apply the sRGB transfer function to linear `light`, clipped to [0, 1]."""
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _decode_transfer(signal: Floats, transfer: int) -> Floats:
    """Return the linear light of `signal` in [0, 1], for the H.273 code point `transfer`."""
    if transfer == PQ:
        power = signal ** (1 / _PQ_M2)
        relative = (np.maximum(power - _PQ_C1, 0) / (_PQ_C2 - _PQ_C3 * power)) ** (1 / _PQ_M1)
        return np.asarray(relative * (10_000 / _REFERENCE_WHITE_NITS), np.float32)
    if transfer == HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    if transfer == LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _encode_pq(light: Floats) -> Floats:
    """Return the PQ signal of `light`, where 1 is SDR white."""
    power = (light * (_REFERENCE_WHITE_NITS / 10_000)) ** _PQ_M1
    return np.asarray(((_PQ_C1 + _PQ_C2 * power) / (1 + _PQ_C3 * power)) ** _PQ_M2, np.float32)


def _compress_highlights(light: Floats, peak: float) -> Floats:
    """Map `peak` to 1 by the EETF of ITU-R BT.2390: the identity below a knee, and a Hermite spline above it."""
    source_peak, target_peak = _encode_pq(np.array([peak, 1], np.float32))
    knee = 1.5 * target_peak - 0.5 * source_peak
    signal = _encode_pq(light)
    remainder = 1 - ((signal - knee) / max(source_peak - knee, 1e-6)).clip(0, 1)
    # With this knee, the spline reduces to a cubic in the distance from the peak.
    return _decode_transfer(np.where(signal < knee, signal, target_peak - (target_peak - knee) * remainder**3), PQ)


def _measure_peak_code(bands: Iterable[Image.Image]) -> int:
    """Return the highest per-channel `_PEAK_QUANTILE` of the 8-bit codes, so that a few outliers do not count."""
    counts = np.sum([band.convert("RGB").histogram() for band in bands], axis=0).reshape(3, 256).cumsum(axis=1)
    return int((counts < _PEAK_QUANTILE * counts[:, -1:]).sum(axis=1).max())


def _compute_xyz_matrix(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to CIE XYZ, for a D65 white point."""
    columns: NDArray[np.float64] = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    primary_columns, white_point = columns[:, :3], columns[:, 3]
    luminances = np.linalg.solve(primary_columns, white_point)
    matrix = primary_columns * luminances
    return np.asarray(matrix, np.float64)
