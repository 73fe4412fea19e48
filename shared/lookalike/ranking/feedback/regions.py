"""Feedback for `regions` and `hybrid`: kernel regression on global vectors and on the regions that EM-DD selects.

Each image is represented by the concatenation of its global vector and its pooled instance. The weight of each half is
estimated from the labels.
"""

from collections.abc import Iterator
from typing import override

import numpy as np

from lookalike.descriptors.base import FeatureBatch
from lookalike.descriptors.regions.layout import REGIONS_PER_TILE, RegionVectors
from lookalike.imaging.arrays import Floats, l2_normalize
from lookalike.imaging.boxes import NormalizedBox
from lookalike.ranking.candidate_tiers import get_first_tier_size
from lookalike.ranking.corpus import Concept, Corpus, Ranker
from lookalike.ranking.diffusion import find_unique_rows
from lookalike.ranking.feedback.instance_selection import InstanceSelector
from lookalike.ranking.feedback.labels import Labels, build_labeled_bag
from lookalike.ranking.feedback.regression import convert_to_kernel, predict_leave_one_out
from lookalike.ranking.feedback.semantic import SemanticFeedback
from lookalike.ranking.localization import fit_window, localize_results
from lookalike.ranking.whitening import Whitening

_WHITENING_SAMPLE_SIZE = 960
"""The number of regions to which the whitening is fitted."""
_WEIGHT_GRID = np.linspace(0.05, 0.95, 7)
_WEIGHT_PRIOR_STD = 0.12
_REGION_PROBE_COUNT = 2


class RegionsFeedback(SemanticFeedback):
    """Appends the pooled instance to each image's vector, and localizes the matches."""

    @override
    def build_context(self, collection: Corpus, labels: Labels) -> Concept:
        """Add the bag size and the whitening of a sample of `collection`."""
        bags = [label.features.region_vectors for label in labels.limit_per_class(3).examples]
        bag_size = REGIONS_PER_TILE
        for features in _iterate_typical_features(collection):
            bags.append(features.region_vectors)
            bag_size = len(features.region_vectors) // len(features)
            if sum(map(len, bags)) >= _WHITENING_SAMPLE_SIZE:
                break
        region_vectors = np.concatenate(bags)
        sample_size = min(len(region_vectors), _WHITENING_SAMPLE_SIZE)
        sample_indices = np.linspace(0, len(region_vectors) - 1, sample_size).astype(int)
        whitening = Whitening.from_instances(self.descriptor.decode_instances(region_vectors[sample_indices]))
        context = {"bag_size": np.array(bag_size), "mean": whitening.mean, "axes": whitening.axes}
        return super().build_context(collection, labels) | context

    @override
    def learn_concept(self, labels: Labels, context: Concept) -> Concept:
        bags = [build_labeled_bag(self.descriptor, example) for example in labels.examples]
        selector = InstanceSelector.from_bags(bags, labels.is_positive, Whitening(context["mean"], context["axes"]))
        best_instances = selector.select_best_instances(bags)
        pooled_instances = selector.pool_instances(best_instances)
        mean_positive_instances = best_instances[:, labels.is_positive].mean(axis=1)
        global_vectors = self._center_vectors(context, labels.global_vectors)
        instance_weight = _estimate_instance_weight(global_vectors, pooled_instances, labels, int(context["bag_size"]))
        return {
            **context,
            **self._describe_labels(labels, _concatenate_weighted(global_vectors, pooled_instances, instance_weight)),
            "targets": selector.targets,
            "weights": selector.weights,
            "instance_weight": np.array(instance_weight),
            "region_probes": l2_normalize(mean_positive_instances[:_REGION_PROBE_COUNT]),
            "localization_vector": selector.weights @ mean_positive_instances,
        }

    @override
    def score_features(self, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
        boxes = [self._localize_match(concept, features[index].region_vectors) for index in range(len(features))]
        return super().score_features(concept, features)[0], np.array(boxes, np.float32)

    @override
    def create_ranker(self, collection: Corpus, concept: Concept) -> Ranker:
        rank_corpus = super().create_ranker(collection, concept)
        return lambda corpus, depth: localize_results(
            corpus, rank_corpus(corpus, depth), depth, lambda _, vectors: self._localize_match(concept, vectors)
        )

    @override
    def _compute_vectors(self, concept: Concept, features: FeatureBatch) -> Floats:
        selector = InstanceSelector(Whitening(concept["mean"], concept["axes"]), concept["targets"], concept["weights"])
        return _concatenate_weighted(
            super()._compute_vectors(concept, features),
            selector.pool_best_instances(self.descriptor, features),
            float(concept["instance_weight"]),
        )

    def _localize_match(self, concept: Concept, region_vectors: RegionVectors) -> NormalizedBox:
        region_scores = self.descriptor.decode_instances(region_vectors) @ concept["localization_vector"]
        return fit_window(region_vectors, region_scores)


def _iterate_typical_features(collection: Corpus) -> Iterator[FeatureBatch]:
    """Yield the features of images near the mean of `collection`, in small batches."""
    if not collection.size:
        return
    rows = collection.find_nearest(l2_normalize(collection.mean), get_first_tier_size(collection))
    # `find_unique_rows` orders by content, which shuffles the images identically on every replica.
    rows = rows[find_unique_rows(collection.get_global_vectors(rows))[0]]
    for start in range(0, len(rows), 10):
        yield collection.get_features(rows[start : start + 10])


def _concatenate_weighted(global_vectors: Floats, pooled_instances: Floats, instance_weight: float) -> Floats:
    """Concatenate unit vectors so that `pooled_instances` contribute the fraction `instance_weight` of a cosine."""
    return np.hstack([(1 - instance_weight) ** 0.5 * global_vectors, instance_weight**0.5 * pooled_instances])


def _estimate_instance_weight(global_vectors: Floats, pooled_instances: Floats, labels: Labels, bag_size: int) -> float:
    """Return the posterior mean weight of the pooled instances in a cosine.

    The prior mean increases with the number of positives and with boxes. The likelihood favors a low leave-one-out
    error.
    """
    positive_count, tile_count = int(labels.is_positive.sum()), bag_size / REGIONS_PER_TILE
    prior_mean = 0.55 * positive_count / (positive_count + 2.5)
    if labels.boxed_positives:
        # The more tiles an image has, the less its global vector represents a single box.
        prior_mean = 1 - (0.85 - prior_mean) / tile_count**0.5
    prior = np.exp(-(((_WEIGHT_GRID - prior_mean) / (_WEIGHT_PRIOR_STD * tile_count**0.25)) ** 2) / 2)
    global_kernel, instance_kernel = (
        convert_to_kernel(vectors @ vectors.T) for vectors in (global_vectors, pooled_instances)
    )
    kernels = (global_kernel ** (1 - weight) * instance_kernel**weight for weight in _WEIGHT_GRID)
    errors = np.array(
        [
            np.mean((predict_leave_one_out(kernel, labels.is_positive) - labels.is_positive) ** 2, dtype=float)
            for kernel in kernels
        ]
    )
    return float(np.average(_WEIGHT_GRID, weights=prior * (errors.min() / errors) ** (len(labels.is_positive) / 2)))
