"""The stored form of keypoints: 9 bytes each, with a binary code in place of the descriptor.

A record's first 6 bytes are a little-endian code. Its upper half holds the signs of the projected even descriptor half,
most reliable bit first, and its lower half those of the odd half, which mirroring inverts. The last 3 bytes hold the
position, scale and orientation. Lengths are in units in which the image's longer side is `CANVAS_SIDE`.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats
from lookalike.matching.homography import Size
from lookalike.matching.keypoints import DESCRIPTOR_NORM, Complexes, Keypoints

type Records = NDArray[np.uint8]
"""Shape (keypoints, `RECORD_BYTES`)."""
type Codes = NDArray[np.uint64]

HALF_CODE_BITS = 24
CODE_BITS = 2 * HALF_CODE_BITS
RECORD_BYTES = 9
PROJECTION_PATH = Path(__file__).with_name("keypoint_projection.npy")
"""Written by `benchmarks.keypoint_projection`. It is part of the stored format."""
CANVAS_SIDE = 320

_CODE_BYTES = CODE_BITS // 8
_GEOMETRY_STEPS = (128, 128, 32, 32)
"""The number of quantization steps of x, y, scale and orientation."""
_MIN_SCALE, _SCALE_STEPS_PER_OCTAVE = 0.25, 4


@cache
def _load_projections() -> Floats:
    """Return shape (2 parities, dimension + 1, `HALF_CODE_BITS`). The last row holds the thresholds."""
    return np.asarray(np.load(PROJECTION_PATH), np.float32)


def encode_keypoints(keypoints: Keypoints) -> Records:
    """Return one record for each of `keypoints`."""
    bits = np.hstack(
        [
            half.astype(np.float32) @ projection[:-1] > projection[-1]
            for half, projection in zip((keypoints.even, keypoints.odd), _load_projections(), strict=True)
        ]
    )
    factor = CANVAS_SIDE / max(keypoints.size)
    positions, frames = keypoints.positions * (_GEOMETRY_STEPS[0] / max(keypoints.size)), keypoints.frames * factor
    steps = (
        positions.real,
        positions.imag,
        np.log2(np.abs(frames) / _MIN_SCALE) * _SCALE_STEPS_PER_OCTAVE,
        np.angle(frames) / (2 * np.pi) % 1 * _GEOMETRY_STEPS[3],
    )
    geometry = np.ravel_multi_index(np.array(steps).astype(np.int64), _GEOMETRY_STEPS, mode="clip")
    geometry_bytes = np.asarray(geometry, "<u4")[:, None].view(np.uint8)[:, : RECORD_BYTES - _CODE_BYTES]
    return np.hstack([np.packbits(bits, axis=1)[:, ::-1], geometry_bytes])


def read_codes(records: Records) -> Codes:
    """Return the codes of `records`."""
    return np.asarray(_view_words(records, 0) & np.uint64(2**CODE_BITS - 1))


def read_geometry(records: Records) -> tuple[Complexes, Complexes]:
    """Return the positions and frames of `records`, as `Keypoints` defines them."""
    geometry = (_view_words(records, 1) >> np.uint64(CODE_BITS - 8)).astype(np.int64)
    positions, frames = _create_geometry_tables()
    return positions.take(geometry // len(frames)), frames.take(geometry % len(frames))


@cache
def _create_geometry_tables() -> tuple[Complexes, Complexes]:
    """Return the position of each step of x and y, and the frame of each step of scale and orientation."""
    x, y = np.indices(_GEOMETRY_STEPS[:2]).reshape(2, -1) + 0.5
    scale, angle = np.indices(_GEOMETRY_STEPS[2:]).reshape(2, -1) + 0.5
    frames = _MIN_SCALE * np.exp2(scale / _SCALE_STEPS_PER_OCTAVE) * np.exp(2j * np.pi / _GEOMETRY_STEPS[3] * angle)
    positions = (x + 1j * y) * (CANVAS_SIDE / _GEOMETRY_STEPS[0])
    return np.asarray(positions, np.complex64), np.asarray(frames, np.complex64)


def _view_words(records: Records, offset: int) -> Codes:
    """Return a view of the 8 bytes at `offset` in each of `records`."""
    return records[:, offset : offset + 8].view("<u8")[:, 0]


def compute_distances(first: Codes, second: Codes) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return the Hamming distances, with or without mirroring, and whether mirroring gives the smaller one."""
    differences = first ^ second
    direct = np.bitwise_count(differences)
    mirrored = np.bitwise_count(differences ^ np.uint64(2**HALF_CODE_BITS - 1))
    return np.minimum(direct, mirrored), mirrored < direct


def decode_keypoints(records: Records, width: int, height: int) -> Keypoints:
    """Return the keypoints of an image of `width` × `height`. Their dot products fall with the Hamming distance."""
    bits = np.unpackbits(records[:, _CODE_BYTES - 1 :: -1], axis=1).astype(np.int8)
    descriptors = (2 * bits - 1) * np.int8(DESCRIPTOR_NORM / CODE_BITS**0.5)
    factor = CANVAS_SIDE / max(width, height)
    size: Size = max(round(width * factor), 1), max(round(height * factor), 1)
    return Keypoints(size, *read_geometry(records), descriptors[:, :HALF_CODE_BITS], descriptors[:, HALF_CODE_BITS:])
