"""Areas and overlaps of boxes, given as (left, top, right, bottom) along the last axis. Arguments broadcast."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_areas(boxes: ArrayLike) -> NDArray[np.float64]:
    """Return the area of each of `boxes`, or 0 if it is empty."""
    bounds = np.asarray(boxes, np.float64)
    return np.asarray((bounds[..., 2:] - bounds[..., :2]).clip(0).prod(axis=-1))


def compute_intersection_areas(first_boxes: ArrayLike, second_boxes: ArrayLike) -> NDArray[np.float64]:
    """Return the area that each of `first_boxes` shares with the corresponding one of `second_boxes`."""
    starts, ends = np.maximum(first_boxes, second_boxes)[..., :2], np.minimum(first_boxes, second_boxes)[..., 2:]
    return compute_areas(np.concatenate([starts, ends], axis=-1))


def compute_iou(first_boxes: ArrayLike, second_boxes: ArrayLike) -> NDArray[np.float64]:
    """Return the intersection over union of each pair of boxes."""
    intersections = compute_intersection_areas(first_boxes, second_boxes)
    return intersections / (compute_areas(first_boxes) + compute_areas(second_boxes) - intersections)
