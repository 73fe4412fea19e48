"""Pools one tile's tokens into a global vector and region vectors."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from lookalike.descriptors.regions.layout import GRID_SIZE, REGIONS_PER_TILE, RegionVectors
from lookalike.imaging.arrays import Floats, Rows, l2_normalize

_PATCH_Y, _PATCH_X = np.divmod(np.arange(GRID_SIZE * GRID_SIZE), GRID_SIZE)
_PATCH_COORDINATES = np.stack([_PATCH_X, _PATCH_Y], axis=1)
_BORDER_MASK = ((_PATCH_COORDINATES == 0) | (_PATCH_COORDINATES == GRID_SIZE - 1)).any(axis=1)
_CENTER_DISTANCE_PENALTY = (np.square((_PATCH_COORDINATES + 0.5) / GRID_SIZE - 0.5).sum(axis=1) / (2 * 0.2**2)).astype(
    np.float32
)


def resize_patch_grid(patches: Floats) -> Floats:
    """Interpolate the tokens `patches`, shape (side, side, dimension), bilinearly to shape (14, 14, dimension)."""
    side = len(patches)
    positions = ((np.arange(GRID_SIZE) + 0.5) * side / GRID_SIZE - 0.5).clip(0, side - 1)
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(side)), 0).astype(np.float32)
    resized: Floats = weights @ np.tensordot(weights, patches, 1)
    return resized


def pool_global_vector(class_token: Floats, patches: Floats) -> Floats:
    """Return the normalized sum of the unit `class_token` and a unit foreground vector.

    The foreground vector is the mean of the 196 unit `patches`, each weighted by exp(−d²/2σ² − z): d is its distance
    from the center, σ is a fifth of the side, and z is the z-score of its similarity to the mean border patch.
    """
    border_similarities = patches @ patches[_BORDER_MASK].mean(axis=0)
    z_scores = (border_similarities - border_similarities.mean()) / max(border_similarities.std(), 1e-6)
    return l2_normalize(
        l2_normalize(class_token) + l2_normalize(np.exp(-_CENTER_DISTANCE_PENALTY - z_scores) @ patches)
    )


def pool_regions(patches: Floats) -> tuple[RegionVectors, Rows, Floats]:
    """Cluster the 196 unit `patches` into 12 regions by Ward's method, which is deterministic.

    Returns each region's mean direction as int8, each patch's region label, and each region's `NormalizedBox` within
    the tile.
    """
    distances = np.sqrt(np.maximum(2 - 2 * squareform(patches @ patches.T, checks=False), 0))
    labels = fcluster(linkage(distances, "ward"), REGIONS_PER_TILE, "maxclust").astype(np.int64) - 1
    # Identical patches can yield fewer clusters. Repeating clusters keeps the region count constant.
    region_masks = labels == (np.arange(REGIONS_PER_TILE) % (labels.max() + 1))[:, None]
    sums = region_masks.astype(np.float32) @ patches
    vectors = np.rint(sums * (127 / np.abs(sums).max(axis=1, keepdims=True))).astype(np.int8)
    grid_masks = region_masks.reshape(REGIONS_PER_TILE, GRID_SIZE, GRID_SIZE)
    axis_masks = np.stack([grid_masks.any(axis=1), grid_masks.any(axis=2)], axis=1)
    boxes = np.hstack([axis_masks.argmax(axis=2), GRID_SIZE - axis_masks[..., ::-1].argmax(axis=2)]) / GRID_SIZE
    return vectors, labels, boxes.astype(np.float32)
