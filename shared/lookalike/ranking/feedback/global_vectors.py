"""Feedback from global vectors alone, as for `wavelet`: kernel regression on the descriptor's similarity."""

from typing import override

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch
from lookalike.imaging.arrays import Floats
from lookalike.ranking.corpus import Concept
from lookalike.ranking.feedback.base import FeedbackModel
from lookalike.ranking.feedback.candidates import compute_probes
from lookalike.ranking.feedback.labels import Labels
from lookalike.ranking.feedback.regression import convert_to_scores, predict_leave_one_out, solve_coefficients

_KERNEL_GAMMA = 2
_BATCH_SIZE = 100
"""The number of images that stay in the CPU cache while every label is compared with them."""


class GlobalVectorFeedback(FeedbackModel):
    """The default model, which needs nothing but a descriptor's similarity."""

    @override
    def learn_concept(self, labels: Labels, context: Concept) -> Concept:
        global_vectors = labels.global_vectors
        kernel = _compute_kernel(self.descriptor, global_vectors, global_vectors)
        return labels.to_concept() | {
            "global_vectors": global_vectors,
            "coefficients": solve_coefficients(kernel, labels.is_positive),
            "held_out_scores": convert_to_scores(predict_leave_one_out(kernel, labels.is_positive)),
            "probes": compute_probes(self.descriptor.compute_index_vectors(global_vectors[labels.is_positive])),
        }

    @override
    def score_features(self, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
        batches = np.split(features.global_vectors, range(_BATCH_SIZE, len(features), _BATCH_SIZE))
        kernel = np.vstack([_compute_kernel(self.descriptor, concept["global_vectors"], batch) for batch in batches])
        return convert_to_scores(np.vecdot(kernel, concept["coefficients"])), None


def _compute_kernel(
    descriptor: Descriptor, labeled_vectors: NDArray[np.float16], global_vectors: NDArray[np.float16]
) -> Floats:
    """Return exp(γ (similarity − 1)), shape (images, labels)."""
    return np.exp(
        _KERNEL_GAMMA
        * (np.column_stack([descriptor.compute_similarity(vector, global_vectors) for vector in labeled_vectors]) - 1)
    )
