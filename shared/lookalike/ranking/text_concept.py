"""Saved concepts that have a text and no positive, so that no label indicates where a match begins."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor
from lookalike.descriptors.hybrid import HybridDescriptor
from lookalike.descriptors.semantic import SemanticDescriptor
from lookalike.encoders.registry import CLIP, SIGLIP2
from lookalike.imaging.arrays import Floats
from lookalike.ranking.corpus import Concept, Corpus
from lookalike.ranking.feedback.regression import convert_to_scores
from lookalike.ranking.text_search import TEXT_VECTOR_KEY


@dataclass(frozen=True, slots=True)
class CosineScale:
    """Where a model's matches begin: at `margin` above a collection's mean cosine to the text, within fixed bounds.

    `min_cosine` applies when nothing in the collection is related to the text, and `max_cosine` when most of it is.
    """

    margin: float
    min_cosine: float
    max_cosine: float


COSINE_SCALES = {CLIP.id: CosineScale(0.05, 0.22, 0.26), SIGLIP2.id: CosineScale(0.035, 0.075, 0.1)}
_SCORE_RANGE = 5
"""The difference between the cosines of an unrelated image and a perfect match, in units of `margin`."""


def create_text_concept(collection: Corpus, descriptor: Descriptor, text_vector: Floats) -> Concept:
    """Return the concept that scores 0.5 at the cosine to `text_vector` where matches begin."""
    semantic = descriptor.semantic if isinstance(descriptor, HybridDescriptor) else descriptor
    scale = COSINE_SCALES[cast("SemanticDescriptor", semantic).model]
    mean_cosine = float(collection.mean @ text_vector) if collection.size else scale.max_cosine
    boundary = np.clip(mean_cosine + scale.margin, scale.min_cosine, scale.max_cosine)
    return {
        TEXT_VECTOR_KEY: text_vector,
        "boundary": np.array(boundary, np.float32),
        "margin": np.array(scale.margin, np.float32),
        "threshold": np.array(0.5),
    }


def score_by_text(descriptor: Descriptor, concept: Concept, global_vectors: NDArray[np.float16]) -> Floats:
    """Return the scores, in (0, 1), that a `concept` from `create_text_concept` gives to `global_vectors`."""
    cosines = np.vecdot(descriptor.compute_index_vectors(global_vectors), concept[TEXT_VECTOR_KEY])
    return convert_to_scores(0.5 + (cosines - concept["boundary"]) / (_SCORE_RANGE * concept["margin"]))
