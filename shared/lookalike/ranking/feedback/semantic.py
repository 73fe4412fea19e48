"""Feedback for `semantic`: a kernel expansion over the centered global vectors of labeled and unlabeled images.

Transductive regression predicts the relevance of a sample of the collection near the labels. A second regression is
fitted to those predictions, and extends them to any image.
"""

from typing import override

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import FeatureBatch
from lookalike.imaging.arrays import Floats, Rows, l2_normalize
from lookalike.ranking.corpus import Concept, Corpus, Ranker, Ranking
from lookalike.ranking.diffusion import compute_centering_mean
from lookalike.ranking.feedback.base import FeedbackModel, select_threshold
from lookalike.ranking.feedback.candidates import compute_probes, get_bag_size, rank_near_probes, select_sample_rows
from lookalike.ranking.feedback.labels import Labels
from lookalike.ranking.feedback.quantization import Codes, compute_code_cosines, quantize_vectors
from lookalike.ranking.feedback.regression import (
    DistilledRegression,
    convert_to_kernel,
    convert_to_scores,
)
from lookalike.ranking.text_search import apply_text_prior

_REGIONS_PER_BATCH = 1000
_BACKGROUND_PREDICTION = 0.3
"""The assumed prediction for a hard negative, which sets the threshold while there are few negatives."""


class SemanticFeedback(FeedbackModel):
    """A subclass can extend the vector that represents an image, and add boxes."""

    @override
    def build_context(self, collection: Corpus, labels: Labels) -> Concept:
        if not collection.size:
            return {"global_mean": np.zeros(labels.global_vectors.shape[1], np.float32)}
        return {"global_mean": compute_centering_mean(collection)}

    @override
    def learn_concept(self, labels: Labels, context: Concept) -> Concept:
        return context | self._describe_labels(labels, self._center_vectors(context, labels.global_vectors))

    @override
    def score_features(self, concept: Concept, features: FeatureBatch) -> tuple[Floats, Floats | None]:
        predictions = _predict_codes(concept, quantize_vectors(self._compute_vectors(concept, features)))
        return self._convert_predictions(concept, features.global_vectors, predictions), None

    @override
    def create_ranker(self, collection: Corpus, concept: Concept) -> Ranker:
        sample_rows = select_sample_rows(collection, concept)
        concept, regression = _fit_codes(concept, self._encode_rows(collection, concept, sample_rows))
        # Without a filter, most candidates are in the sample, whose kernel is already computed.
        known_predictions = dict(zip(sample_rows.tolist(), regression.predict_unlabeled().tolist(), strict=True))

        def score_rows(rows: Rows) -> Ranking:
            predictions = np.array([known_predictions.get(row, np.nan) for row in rows.tolist()], np.float32)
            if (is_new := np.isnan(predictions)).any():
                predictions[is_new] = _predict_codes(concept, self._encode_rows(collection, concept, rows[is_new]))
            return Ranking(rows, self._convert_predictions(concept, collection.get_global_vectors(rows), predictions))

        return lambda corpus, depth: rank_near_probes(corpus, concept, score_rows, depth)

    @override
    def sample_collection(self, collection: Corpus, concept: Concept, labels: Labels) -> Concept:
        sample_codes = self._encode_rows(collection, concept, select_sample_rows(collection, concept))
        return {"sample_codes": sample_codes, "label_vectors": labels.global_vectors}

    @override
    def fit_sample(self, concept: Concept) -> Concept:
        concept = concept.copy()
        sample_codes, label_vectors = concept.pop("sample_codes"), concept.pop("label_vectors")
        concept, regression = _fit_codes(concept, sample_codes)
        predictions = apply_text_prior(self.descriptor, concept, label_vectors, regression.predict_held_out_labels())
        # The ridge penalty shrinks all predictions while positives are few.
        positive_count = int(concept["is_positive"].sum())
        background_prediction = _BACKGROUND_PREDICTION * positive_count / (positive_count + 2)
        threshold = select_threshold(predictions, concept["is_positive"], background_prediction)
        return concept | {"threshold": np.array(convert_to_scores(np.array(threshold, np.float32)))}

    def _describe_labels(self, labels: Labels, label_vectors: Floats) -> Concept:
        """Return the regression inputs and the probes for `labels`, which the unit `label_vectors` represent."""
        positive_vectors = self.descriptor.compute_index_vectors(labels.global_vectors[labels.is_positive])
        return labels.to_concept() | {
            "support_codes": quantize_vectors(label_vectors),
            "probes": l2_normalize(compute_probes(positive_vectors)),
        }

    def _center_vectors(self, concept: Concept, global_vectors: NDArray[np.float16]) -> Floats:
        return self.descriptor.center_vectors(
            self.descriptor.compute_index_vectors(global_vectors), concept["global_mean"]
        )

    def _compute_vectors(self, concept: Concept, features: FeatureBatch) -> Floats:
        """Return the unit vector that represents each image of `features` in the regression."""
        return self._center_vectors(concept, features.global_vectors)

    def _encode_rows(self, collection: Corpus, concept: Concept, rows: Rows) -> Codes:
        """Return the quantized vectors of `rows`, reading a bounded number of regions at a time."""
        codes = np.empty((len(rows), concept["support_codes"].shape[1]), np.int8)
        batch_size = max(_REGIONS_PER_BATCH // get_bag_size(concept), 1)
        for start in range(0, len(rows), batch_size):
            features = collection.get_features(rows[start : start + batch_size])
            codes[start : start + batch_size] = quantize_vectors(self._compute_vectors(concept, features))
        return codes

    def _convert_predictions(
        self, concept: Concept, global_vectors: NDArray[np.float16], predictions: Floats
    ) -> Floats:
        return convert_to_scores(apply_text_prior(self.descriptor, concept, global_vectors, predictions))


def _fit_codes(concept: Concept, sample_codes: Codes) -> tuple[Concept, DistilledRegression]:
    """Return `concept` with the unlabeled `sample_codes` added to its support, and the regression on that support."""
    support_codes = np.vstack([concept["support_codes"], sample_codes])
    regression = DistilledRegression(compute_code_cosines(support_codes, support_codes), concept["is_positive"])
    return concept | {"support_codes": support_codes, "coefficients": regression.coefficients}, regression


def _predict_codes(concept: Concept, codes: Codes) -> Floats:
    kernel = convert_to_kernel(compute_code_cosines(codes, concept["support_codes"]))
    return np.asarray(np.vecdot(kernel, concept["coefficients"]), np.float32)
