"""Photometric comparison of registered images, invariant to brightness and contrast.

Caption detection distinguishes added text from a different subject on the same background. Seam detection distinguishes
an image that was pasted into another from one that was cropped out of it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats, Pixels
from lookalike.matching.homography import Polygon
from lookalike.matching.registration import Registration

type Mask = NDArray[np.bool_]

WINDOW_SIDE = 11
NOISE_ENERGY = 0.5
"""The energy of the gradients that compression leaves in a flat area."""
MAX_TONE_DIFFERENCE = 16
"""The maximum difference of a matching flat area, in gray levels."""
MIN_CAPTION_FRACTION = 0.01
"""Smaller mismatched components are negligible, so they are not classified."""
SEAM_SPACING_PX = 4.0
"""The distance between samples across an edge, which exceeds the error in the edge's position."""
SEAM_SAMPLES = 32
MIN_SEAM_CONTRAST = 10


@dataclass(frozen=True, slots=True)
class Agreement:
    """Photometric statistics of an overlap.

    Fractions are weighted by detail, since flat areas are no evidence, and by proximity to the center.
    """

    correlation: float
    """The mean over the overlap, from -1 to 1."""
    exact_fraction: float
    """The fraction whose correlation is as high as only a digital copy's."""
    example_match_fraction: float
    """The fraction of the example's detail that the image matches."""
    image_match_fraction: float
    uncaptioned_match_fraction: float
    """The minimum of `example_match_fraction` and `image_match_fraction`, with captions excluded."""
    brightness_difference: float
    """The mean brightness difference of the matching pixels, in gray levels."""
    matching_pixel_count: float
    """The number of pixels with matching detail."""
    relative_extent: float
    """The extent of the matching detail along its minor axis, relative to the overlap's."""
    caption_fraction: float
    """The fraction of the area that captions cover."""
    mismatch_thickness: float
    """The thickness of the largest uncaptioned mismatch near the center, as a fraction of the overlap's width."""


def measure_agreement(registration: Registration) -> Agreement:
    """Return the photometric statistics of `registration`."""
    mask = registration.mask
    correlations, example_energy, image_energy = _correlate_gradients(registration)
    energy = np.maximum(example_energy, image_energy)
    detail = mask * energy / (energy + NOISE_ENERGY)
    match_weights = np.clip((correlations - 0.35) / 0.3, 0, 1)
    center_weights = _compute_center_weights(mask)
    tone_mask = _find_tone_outliers(registration, match_weights * detail)
    mismatch_mask = (match_weights < 0.5) & ((detail > 0.75) | tone_mask) & (mask > 0)
    gain = (match_weights * detail * np.sqrt(example_energy)).sum() / (
        (match_weights * detail * np.sqrt(image_energy)).sum() + 1e-9
    )
    captions = find_captions(
        mismatch_mask, tone_mask, registration.grays, example_energy / (image_energy * gain**2 + 1e-9)
    )
    uncaptioned_mask = np.pad((mismatch_mask & ~captions).astype(np.uint8), 1)
    depths = cv2.distanceTransform(uncaptioned_mask, cv2.DIST_L2, 3)[1:-1, 1:-1]

    def compute_weighted_mean(values: NDArray[np.floating | np.bool_], weights: Floats) -> float:
        return float((values * weights * center_weights).sum() / ((weights * center_weights).sum() + 1e-9))

    return Agreement(
        correlation=compute_weighted_mean(correlations, detail),
        exact_fraction=compute_weighted_mean(correlations > 0.85, detail),
        example_match_fraction=compute_weighted_mean(match_weights, np.sqrt(example_energy)),
        image_match_fraction=compute_weighted_mean(match_weights, np.sqrt(image_energy)),
        uncaptioned_match_fraction=min(
            compute_weighted_mean(match_weights, np.sqrt(energies) * ~captions)
            for energies in (example_energy, image_energy)
        ),
        brightness_difference=compute_weighted_mean(
            np.abs(registration.grays[0] - registration.grays[1]), match_weights * detail
        ),
        matching_pixel_count=float((match_weights * detail).sum()),
        relative_extent=_measure_minor_axis(match_weights * detail) / _measure_minor_axis(mask),
        caption_fraction=float(captions.sum() / mask.sum()),
        mismatch_thickness=float(2 * (depths * (center_weights > 0.55)).max() / mask.sum() ** 0.5),
    )


def _compute_center_weights(mask: Floats) -> Floats:
    """Return weights that fall from 1 at the centroid of `mask` to about a third at its border."""

    def fit_gaussian_window(profile: Floats) -> Floats:
        """Return a Gaussian window fitted to the mean and variance of `profile`."""
        squares = (np.arange(len(profile)) - np.average(np.arange(len(profile)), weights=profile)) ** 2
        return np.asarray(np.exp(-squares / (3 * np.average(squares, weights=profile))), np.float32)

    return np.asarray(
        mask * np.outer(fit_gaussian_window(mask.sum(axis=1)), fit_gaussian_window(mask.sum(axis=0))), np.float32
    )


def _correlate_gradients(registration: Registration) -> tuple[Floats, Floats, Floats]:
    """Return the local correlation of the gradients, and the local gradient energy of the example and of the image.

    Gradients are whitened by their structure tensor. Otherwise any two straight edges would correlate, and so would any
    two pages whose text lines coincide.
    """
    (ax, ay), (bx, by) = (np.gradient(detail)[::-1] for detail in registration.details)
    axx, ayy, axy, bxx, byy, bxy, cxx, cyy, cxy = (
        cv2.blur(product * registration.mask, (WINDOW_SIDE, WINDOW_SIDE))
        for product in (ax * ax, ay * ay, ax * ay, bx * bx, by * by, bx * by, ax * bx, ay * by, ax * by + ay * bx)
    )
    example_energy, image_energy = np.maximum(axx + ayy, 1e-4), np.maximum(bxx + byy, 1e-4)
    xx, yy, xy = (
        (axx / example_energy + bxx / image_energy) / 2,
        (ayy / example_energy + byy / image_energy) / 2,
        (axy / example_energy + bxy / image_energy) / 2,
    )
    regularizer = 0.015 + 0.2 * NOISE_ENERGY / np.minimum(example_energy, image_energy)
    covariance = ((yy + regularizer) * cxx + (xx + regularizer) * cyy - xy * cxy) / np.sqrt(
        example_energy * image_energy
    )
    variance = (yy + regularizer) * xx + (xx + regularizer) * yy - 2 * xy * xy
    return np.clip(covariance / np.maximum(variance, 1e-6), -1, 1), example_energy, image_energy


def _find_tone_outliers(registration: Registration, weights: Floats) -> NDArray[np.bool_]:
    """Return the mask of pixels that deviate from a quadratic tone curve, fitted with `weights`."""
    example, image = registration.grays
    basis = np.stack([np.ones_like(image), image / 255, (image / 255) ** 2], axis=-1).reshape(-1, 3)
    weighted = basis.T * weights.ravel()
    curve = np.linalg.lstsq(weighted @ basis, weighted @ example.ravel(), rcond=1e-5)[0]
    return np.asarray(np.abs((basis @ curve).reshape(image.shape) - example) > MAX_TONE_DIFFERENCE)


def _measure_minor_axis(weights: Floats) -> float:
    """Return the standard deviation of the distribution `weights` along its minor axis, in pixels."""
    moments = cv2.moments(weights)
    min_eigenvalue = np.linalg.eigvalsh([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])[0]
    return float(np.sqrt(max(min_eigenvalue, 0) / (moments["m00"] + 1e-9)))


def find_captions(mismatch_mask: Mask, tone_mask: Mask, grays: tuple[Floats, Floats], energy_ratio: Floats) -> Mask:
    """Return the components of `mismatch_mask` that are captions. `tone_mask` marks differences in brightness.

    A subject is compact, opaque, or detailed in both images. A caption is none of these.
    """
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mismatch_mask.astype(np.uint8), connectivity=4)
    captions = np.zeros_like(mismatch_mask)
    for label in 1 + np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= MIN_CAPTION_FRACTION * mismatch_mask.size):
        component = labels == label
        if _is_text(component, tone_mask, energy_ratio) or _is_caption_bar(component, grays):
            captions |= component
    return captions


def _is_text(component: Mask, tone_mask: Mask, energy_ratio: Floats) -> bool:
    """Return whether `component` adds gradient energy to only one image, and is elongated or mostly unoccluded."""
    if 1 / 2.5 < np.median(energy_ratio[component]) < 2.5:
        return False
    length = max(cv2.minAreaRect(np.argwhere(component).astype(np.int32))[1])
    return bool(length**2 >= 3 * component.sum() or tone_mask[component].mean() < 0.55)


def _is_caption_bar(component: Mask, grays: tuple[Floats, Floats]) -> bool:
    """Return whether `component` is a mostly uniform rectangle that spans most of the image."""
    _, _, width, height = cv2.boundingRect(component.astype(np.uint8))
    thickness, length = sorted((width / component.shape[1], height / component.shape[0]))
    if length < 0.7 or thickness > 0.4 or component.sum() < 0.7 * width * height:
        return False
    return any((np.abs(gray[component] - np.median(gray[component])) < 8).mean() > 0.35 for gray in grays)


def detect_seams(pixels: Pixels, polygon: Polygon) -> list[bool]:
    """Return, for each edge of `polygon` that lies inside `pixels`, whether there is a color discontinuity along it.

    Such seams surround an image that is embedded in a page, a border or a photograph.
    """
    height, width, _ = pixels.shape
    corners, seam_flags = polygon @ [1, 1j], []
    for start, edge in zip(corners, np.roll(corners, -1) - corners, strict=True):
        edge_points = (start + edge * np.linspace(0, 1, SEAM_SAMPLES))[:, None]
        samples = edge_points + 1j * np.sign(edge) * SEAM_SPACING_PX * np.arange(-1.5, 2)
        is_inside = (samples.real >= 0) & (samples.real < width) & (samples.imag >= 0) & (samples.imag < height)
        samples = samples[is_inside.all(axis=1)]
        if abs(edge) > 4 * SEAM_SPACING_PX and len(samples) >= SEAM_SAMPLES / 4:
            colors = pixels[samples.imag.astype(int), samples.real.astype(int)].astype(np.float32)
            before, across, after = np.median(np.abs(np.diff(colors, axis=1)).max(axis=2), axis=0)
            seam_flags.append(bool(across > MIN_SEAM_CONTRAST + before + after))
    return seam_flags
