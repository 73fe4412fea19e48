"""Feedback for `sectors`: equations 4 to 7 of Meng, Guo and Wu (2012).

In equation 7 the paper's S is the similarity to the example alone. Here it is a regression on all the labels.
"""

from typing import override

import numpy as np
from scipy.spatial.distance import cdist

from lookalike.descriptors.base import FeatureBatch
from lookalike.imaging.arrays import Floats, Rows
from lookalike.ranking.corpus import Concept
from lookalike.ranking.emdd import Bags, TrainingConfig, train_emdd
from lookalike.ranking.feedback.base import FeedbackModel
from lookalike.ranking.feedback.candidates import compute_probes
from lookalike.ranking.feedback.labels import Labels
from lookalike.ranking.feedback.regression import convert_to_scores, predict_leave_one_out, solve_coefficients

_TRAINING_CONFIG = TrainingConfig(scale=1, start_count=48)


class SectorsFeedback(FeedbackModel):
    """Scores by the mean of a regression on index vectors and the best sector's match to an EM-DD target."""

    @override
    def learn_concept(self, labels: Labels, context: Concept) -> Concept:
        bags = Bags.from_arrays(
            [self.descriptor.decode_instances(features.region_vectors) for features in labels.features]
        )
        target = train_emdd(bags, labels.is_positive, _TRAINING_CONFIG)[0].points[0]
        vectors = self.descriptor.compute_index_vectors(labels.global_vectors)
        kernel = _compute_kernel(vectors, vectors)
        return labels.to_concept() | {
            "target": target,
            "vectors": vectors,
            "coefficients": solve_coefficients(kernel, labels.is_positive),
            "held_out_scores": _score_bags(bags, target, predict_leave_one_out(kernel, labels.is_positive))[0],
            "probes": compute_probes(vectors[labels.is_positive]),
        }

    @override
    def score_features(self, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
        bags = Bags(self.descriptor.decode_instances(features.region_vectors), features.starts)
        kernel = _compute_kernel(concept["vectors"], self.descriptor.compute_index_vectors(features.global_vectors))
        scores, best_indices = _score_bags(bags, concept["target"], np.vecdot(kernel, concept["coefficients"]))
        return scores, features.boxes[best_indices].astype(np.float32)


def _score_bags(bags: Bags, target: Floats, predictions: Floats) -> tuple[Floats, Rows]:
    """Return the score of each bag, given the regression's `predictions`, and the index of its best instance."""
    distances, best_indices = bags.find_minima(((bags.instances - target) ** 2).sum(axis=1))
    return (convert_to_scores(predictions) + np.exp(-distances)) / 2, best_indices


def _compute_kernel(labeled_vectors: Floats, vectors: Floats) -> Floats:
    """Return exp(−L2 distance), shape (images, labels)."""
    return np.exp(-cdist(vectors, labeled_vectors), dtype=np.float32)
