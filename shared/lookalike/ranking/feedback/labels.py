"""The labeled images of a search, and the regions to which each label applies."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features
from lookalike.imaging.arrays import Floats, Rows, l2_normalize
from lookalike.imaging.box_overlap import compute_areas, compute_intersection_areas, compute_iou
from lookalike.imaging.boxes import NormalizedBox
from lookalike.ranking.corpus import Concept, Example
from lookalike.ranking.emdd import Bags, TrainingConfig, train_emdd

_MAX_TOTAL_REGIONS, _MIN_REGIONS_PER_LABEL = 3000, 24
_ANCHOR_CONFIG = TrainingConfig(scale=1.5, start_count=24, max_rounds=0)
_MAX_ANCHOR_LABELS = 5
_MIN_INSIDE_FRACTION = 0.6


@dataclass(frozen=True, slots=True)
class Labels:
    """The positives, including the query example, followed by the negatives.

    Each class is sorted by content, so that floating-point sums depend on neither ids nor the order in a request.
    """

    examples: list[Example]
    is_positive: NDArray[np.bool]

    @classmethod
    def from_examples(cls, example: Example | None, positives: Sequence[Example], negatives: Sequence[Example]) -> Self:
        """Combine and sort the labels. `example`, if any, counts as a positive."""
        all_positives = [example, *positives] if example else positives
        examples = [*sorted(all_positives, key=_get_sort_key), *sorted(negatives, key=_get_sort_key)]
        return cls(examples, np.arange(len(examples)) < len(all_positives))

    @property
    def features(self) -> list[Features]:
        """The features of each label's crop if it has a box, and otherwise of its full image."""
        return [example.crop_features or example.features for example in self.examples]

    @property
    def global_vectors(self) -> NDArray[np.float16]:
        """The global vectors of `features`, shape (labels, dimensions)."""
        return np.stack([features.global_vector for features in self.features])

    @property
    def boxed_positives(self) -> list[Example]:
        """The positives that have a box."""
        return [example for example in self.examples[: self.is_positive.sum()] if example.crop_features]

    def to_concept(self) -> Concept:
        """Return `is_positive`, and the `label_keys` by which copies of the labeled images are recognized."""
        image_vectors = np.stack([example.features.global_vector for example in self.examples])
        return {"is_positive": self.is_positive, "label_keys": compute_content_keys(image_vectors)}

    def limit_per_class(self, max_count: int) -> Self:
        """Return the first `max_count` positives and the first `max_count` negatives."""
        indices = select_first_per_class(self.is_positive, max_count)
        return type(self)([self.examples[index] for index in indices], self.is_positive[indices])


def compute_content_keys(global_vectors: NDArray[np.float16]) -> Rows:
    """Return a checksum of each of `global_vectors`."""
    return np.array([zlib.crc32(vector.tobytes()) for vector in global_vectors], np.int64)


def select_first_per_class(is_positive: NDArray[np.bool], max_count: int) -> Rows:
    """Return the indices of the first `max_count` positives, then of the first `max_count` negatives."""
    return np.concatenate([np.flatnonzero(is_positive)[:max_count], np.flatnonzero(~is_positive)[:max_count]])


def _get_sort_key(example: Example) -> tuple[bytes, bytes, tuple[float, ...]]:
    """Return a sort key that depends only on the content of `example`."""
    labeled_features = example.crop_features or example.features
    return labeled_features.global_vector.tobytes(), example.features.region_vectors.tobytes(), example.box or ()


def build_labeled_bag(descriptor: Descriptor, example: Example) -> Floats:
    """Return the instances of `example`. With a box, they are the crop's mean instance and the regions in the box."""
    features = example.features
    if example.crop_features is None or example.box is None:
        return descriptor.decode_instances(features.region_vectors)
    box_instances = descriptor.decode_instances(features.region_vectors[_compute_box_mask(features, example.box)])
    return np.vstack(
        [l2_normalize(descriptor.decode_instances(example.crop_features.region_vectors).mean(axis=0)), box_instances]
    )


def trim_labels(
    descriptor: Descriptor, example: Example | None, positives: Sequence[Example], negatives: Sequence[Example]
) -> tuple[Example | None, list[Example], list[Example]]:
    """Return the labels with few enough regions for a queue message, since a tiled image has thousands.

    A label above its limit retains the regions that are most similar to the anchors from `_select_anchors`.
    """
    labels = Labels.from_examples(example, positives, negatives)
    max_region_count = max(_MAX_TOTAL_REGIONS // len(labels.examples), _MIN_REGIONS_PER_LABEL)
    if all(len(label.features.region_vectors) <= max_region_count for label in labels.examples):
        return example, list(positives), list(negatives)
    anchors = _select_anchors(descriptor, labels)

    def trim_example(label: Example) -> Example:
        features = label.features
        region_indices = (
            np.flatnonzero(_compute_box_mask(features, label.box))
            if label.box
            else np.arange(len(features.region_vectors))
        )
        similarities = (descriptor.decode_instances(features.region_vectors[region_indices]) @ anchors.T).max(axis=1)
        top_indices = region_indices[np.sort(np.argsort(-similarities, kind="stable")[:max_region_count])]
        return replace(
            label,
            features=Features(
                features.global_vector, features.region_vectors[top_indices], features.boxes[top_indices]
            ),
        )

    return example and trim_example(example), list(map(trim_example, positives)), list(map(trim_example, negatives))


def _select_anchors(descriptor: Descriptor, labels: Labels) -> Floats:
    """Return estimates of the target: the instances of boxed positives, or else EM-DD's start points."""
    if labels.boxed_positives:
        bags = [
            build_labeled_bag(descriptor, label)[: _ANCHOR_CONFIG.start_count]
            for label in labels.boxed_positives[:_MAX_ANCHOR_LABELS]
        ]
        return np.vstack(bags)
    label_subset = labels.limit_per_class(_MAX_ANCHOR_LABELS)
    stacked_bags = Bags.from_arrays([build_labeled_bag(descriptor, label) for label in label_subset.examples])
    return train_emdd(stacked_bags, label_subset.is_positive, _ANCHOR_CONFIG)[0].points


def _compute_box_mask(features: Features, box: NormalizedBox) -> NDArray[np.bool]:
    """Return a mask of the regions that lie mostly inside `box`, plus the region with the highest IoU."""
    ious = compute_iou(features.boxes, box)
    inside_areas = compute_intersection_areas(features.boxes, box)
    return np.asarray((inside_areas > _MIN_INSIDE_FRACTION * compute_areas(features.boxes)) | (ious == ious.max()))
