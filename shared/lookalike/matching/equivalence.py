"""Decides on two original files whether deleting one of them loses nothing, and which is the likelier original."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lookalike.imaging.arrays import Pixels
from lookalike.imaging.decoding.frames import FileProperties, iterate_frames, read_properties
from lookalike.matching.homography import Size
from lookalike.matching.provenance import is_upscale, measure_reencoding_error, read_quantization_step
from lookalike.matching.registration import get_size
from lookalike.matching.residuals import compute_rms_difference, is_coarsely_equal, is_reproduction, premultiply_alpha

type Orientation = tuple[bool, int]
"""Whether to mirror a frame, and then the number of counterclockwise quarter turns."""

UPRIGHT: Orientation = (False, 0)
MAX_PIXELS = 64_000_000
MAX_DECODER_ERROR = 0.1
"""The RMS difference up to which two frames count as decodings of one file."""
MAX_REENCODING_ERROR = 0.05
_RENDERED_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF")
"""Formats that fix the appearance of the image. Another rendering of camera RAW or scientific data is an edit."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of `compare_files`. Indices are 0 for the first file and 1 for the second."""

    original_index: int | None = None
    """The file from which the other was derived, or None without evidence."""
    redundant_indices: tuple[int, ...] = ()
    """The files whose deletion loses nothing while the other file stays."""


@dataclass(frozen=True, slots=True)
class _File:
    """A file's bytes, its properties, and its oriented frames with premultiplied alpha."""

    data: bytes
    properties: FileProperties
    first_frame: Pixels
    later_frames: Iterator[Pixels]


def is_scaled_size(larger: Size, smaller: Size) -> bool:
    """Whether one scale factor of at most 1 maps `larger` to `smaller`, with under a pixel of rounding per side."""
    (width, height), (small_width, small_height) = larger, smaller
    is_within = small_width <= width and small_height <= height
    return is_within and abs(small_width * height - small_height * width) < max(width, height)


def compare_files(first_data: bytes, second_data: bytes, orientation: Orientation = UPRIGHT) -> Comparison:
    """Determine which file is the original, and which files are redundant.

    `orientation` maps the second file onto the first. Unless it is `UPRIGHT`, neither file is redundant.
    """
    files = _open_file(first_data, UPRIGHT), _open_file(second_data, orientation)
    larger_index = int(files[1].first_frame.size > files[0].first_frame.size)
    larger, smaller = files[larger_index].first_frame, files[1 - larger_index].first_frame
    if not (is_scaled_size(get_size(larger), get_size(smaller)) and is_coarsely_equal(larger, smaller)):
        return Comparison()
    if larger.shape == smaller.shape:
        original_index = _select_original(files, orientation)
    elif is_upscale(larger, smaller):
        return Comparison(1 - larger_index)
    else:
        original_index = larger_index
    reference_index = original_index or 0
    reference, candidate = files[reference_index], files[1 - reference_index]
    if not _reproduces_frames(reference, candidate):
        return Comparison()
    redundant_indices = tuple(
        index
        for index in (0, 1)
        if orientation == UPRIGHT
        and index != original_index
        and _preserves_properties(files[1 - index].properties, files[index].properties)
    )
    return Comparison(original_index, redundant_indices)


def _open_file(data: bytes, orientation: Orientation) -> _File:
    """Decode the first frame of `data` in `orientation`. Later frames are decoded on demand."""
    is_mirrored, turn_count = orientation
    frames = (
        premultiply_alpha(np.rot90(frame[:, ::-1] if is_mirrored else frame, turn_count))
        for frame in iterate_frames(data, MAX_PIXELS)
    )
    return _File(data, read_properties(data, MAX_PIXELS), next(frames), frames)


def _preserves_properties(retained: FileProperties, deleted: FileProperties) -> bool:
    """Return whether the `retained` file has all the color data, metadata and timing of the `deleted` file."""
    return (
        not deleted.exceeds_srgb8
        and (not retained.exceeds_srgb8 or retained.format in _RENDERED_FORMATS)
        and (retained.has_camera_metadata or not deleted.has_camera_metadata)
        and retained.frame_durations_ms == deleted.frame_durations_ms
    )


def _reproduces_frames(reference: _File, candidate: _File) -> bool:
    """Return whether each frame of `candidate` is that of `reference`, at most downscaled and re-encoded."""
    if reference.properties.frame_count != candidate.properties.frame_count:
        return False
    is_lossless = reference.properties.is_lossless and candidate.properties.is_lossless
    frames = (chain([file.first_frame], file.later_frames) for file in (reference, candidate))
    for first, second in zip(*frames, strict=True):
        if first.shape == second.shape and np.array_equal(first, second):
            continue
        if is_lossless and first.shape == second.shape:
            return False
        is_comparable = is_scaled_size(get_size(first), get_size(second)) and is_coarsely_equal(first, second)
        if not (is_comparable and is_reproduction(first, second)):
            return False
    return True


def _select_original(files: tuple[_File, _File], orientation: Orientation) -> int | None:
    """Return the index of the likelier original of two files whose first frames have equal size."""
    properties = [file.properties for file in files]
    is_equal = compute_rms_difference(files[0].first_frame, files[1].first_frame) <= MAX_DECODER_ERROR
    # A lossless file with the exact pixels of a lossy one was decoded from it.
    priorities = [
        (entry.exceeds_srgb8, entry.has_camera_metadata, entry.is_lossless != is_equal) for entry in properties
    ]
    if priorities[0] != priorities[1]:
        return int(priorities[1] > priorities[0])
    if is_equal:
        return None
    steps = {index: read_quantization_step(files[index].data) for index in (0, 1) if properties[index].format == "JPEG"}
    jpeg_indices = sorted(steps, key=steps.__getitem__)
    errors = {}
    for index in jpeg_indices:
        frames = [files[index].first_frame, files[1 - index].first_frame]
        if index:
            is_mirrored, turn_count = orientation
            frames = [np.rot90(frame, -turn_count)[:, :: -1 if is_mirrored else 1] for frame in frames]
        errors[index] = measure_reencoding_error(files[index].data, *frames)
    # Requantizing a finer re-encoding can reproduce its source too, so a tie goes to the finer file, which is first.
    if errors and min(errors.values()) < MAX_REENCODING_ERROR:
        return 1 - min(errors, key=errors.__getitem__)
    if orientation != UPRIGHT:
        return None
    if len(set(steps.values())) == len(steps) > 0:
        return jpeg_indices[0]
    return int(len(files[1].data) > len(files[0].data))
