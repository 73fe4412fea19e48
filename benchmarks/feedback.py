"""Ablates EM-DD in relevance feedback, by running the feedback rounds of `lookalike evaluate` without a server.

    python -m benchmarks.feedback DIRECTORY... [--method sectors]

Each DIRECTORY has one subdirectory per category.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.features import create_descriptors, decode_for_descriptors
from lookalike.descriptors.registry import create_generation
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.protocols import Protocols
from lookalike.models import CollectionOptions
from lookalike.ranking.corpus import Example, Ranking
from lookalike.ranking.feedback.labels import Labels
from lookalike.ranking.feedback.sectors import SectorsFeedback
from lookalike.ranking.feedback.semantic import SemanticFeedback
from lookalike.ranking.strategies import get_strategy
from tests.support.corpus import InMemoryCorpus, sort_ranking

REPORTED_STAGES = ("before1", "round1", "before3", "round3")
MAX_QUERIES = 500


def create_ranker(model, collection, labels, override_entries=lambda concept: {}):
    """Return the ranker that the services would use, with the concept's entries from `override_entries` replaced."""
    concept = model.learn_concept(labels, model.build_context(collection, labels))
    return model.create_ranker(collection, concept | override_entries(concept))


def create_unmodified_ranker(descriptor, collection, labels, query_features):
    """Rank as the query service does."""
    return create_ranker(get_strategy(descriptor).feedback, collection, labels)


def create_ranker_without_pooled_instances(descriptor, collection, labels, query_features):
    """Rank by the regression of `regions` on its global vectors alone."""
    return create_ranker(SemanticFeedback(descriptor), collection, labels)


def create_ranker_without_target(descriptor, collection, labels, query_features):
    """Rank by a `sectors` concept with its EM-DD target moved to infinity."""
    return create_ranker(
        SectorsFeedback(descriptor), collection, labels, lambda concept: {"target": concept["target"] + np.inf}
    )


def create_published_ranker(descriptor, collection, labels, query_features):
    """Rank by the paper's equation 7, which adds S_M to the similarity to the query alone.

    With zero coefficients, the concept's score is half of S_M plus a constant.
    """
    ranker = create_ranker(
        SectorsFeedback(descriptor), collection, labels, lambda concept: {"coefficients": 0 * concept["coefficients"]}
    )

    def rank_corpus(corpus, depth):
        ranking = ranker(corpus, depth)
        similarities = descriptor.compute_similarity(
            query_features.global_vector, corpus.get_global_vectors(ranking.rows)
        )
        return Ranking(ranking.rows, 2 * ranking.scores + similarities)

    return rank_corpus


VARIANTS = {
    "regions": {"in full": create_unmodified_ranker, "without EM-DD": create_ranker_without_pooled_instances},
    "sectors": {
        "in full": create_unmodified_ranker,
        "without EM-DD": create_ranker_without_target,
        "as published": create_published_ranker,
    },
}


def create_search_function(descriptor, features_by_id, create_variant):
    """Return an in-memory substitute for `Client.search` that ranks feedback queries with `create_variant`."""
    image_ids, strategy = sorted(features_by_id), get_strategy(descriptor)
    row_by_id = {image_id: row for row, image_id in enumerate(image_ids)}
    full_corpus = InMemoryCorpus(descriptor, [features_by_id[image_id] for image_id in image_ids])

    def search_corpus(id, method, limit, positive=(), negative=()):
        corpus = full_corpus.exclude_rows(*map(row_by_id.get, (id, *positive, *negative)))
        if not corpus.eligible.any():
            return SimpleNamespace(ids=[])
        example = Example(features_by_id[id])
        labels = [[Example(features_by_id[image_id]) for image_id in label_ids] for label_ids in (positive, negative)]
        if any(labels):
            ranker = create_variant(descriptor, full_corpus, Labels.from_examples(example, *labels), example.features)
            ranking = ranker(corpus, limit)
        else:
            ranking = strategy.rank_by_example(corpus, example, limit)
        return SimpleNamespace(ids=[image_ids[row] for row in ranking.rows[sort_ranking(ranking)[:limit]]])

    return search_corpus


def report_variants(dataset, method, descriptors):
    """Print P@20 and mAP on `dataset` for each variant of `method`, decoding at the size shared by `descriptors`."""
    descriptor = descriptors[method]
    features_by_id = {
        image_id: descriptor.extract_features(decode_for_descriptors(path.read_bytes(), descriptors.values()))
        for image_id, path in dataset.paths.items()
    }
    for name, create_variant in VARIANTS[method].items():
        search = create_search_function(descriptor, features_by_id, create_variant)
        stages = Protocols(dataset, search, MAX_QUERIES, lambda *_: None).measure_feedback(method)
        cells = (f"{stage} {stages[stage]['p20']:.3f} / {stages[stage]['map']:.3f}" for stage in REPORTED_STAGES)
        print(f"{dataset.root.name:12} {name:14} P@20 / mAP:", *cells, sep="  ", flush=True)


def main():
    """Report the variants of the selected method on each dataset."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--method", choices=VARIANTS, default="regions")
    options = parser.parse_args()
    descriptors = create_descriptors(create_generation(CollectionOptions()).descriptors)
    for directory in options.directories:
        report_variants(Dataset.from_directory(directory), options.method, descriptors)


if __name__ == "__main__":
    main()
