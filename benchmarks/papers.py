"""Tests the claims of the two papers that `lookalike evaluate` does not cover, without a server.

    python -m benchmarks.papers DIRECTORY

It reports P@20 of transformed queries for `wavelet`, and for `sectors` with and without normalization. It also reports
the best F-measure of `wavelet` with one threshold overall, per query and per category. DIRECTORY has one
subdirectory per category.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.features import decode_for_descriptors
from lookalike.descriptors.sectors import SectorsDescriptor
from lookalike.descriptors.wavelet import WaveletDescriptor
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.metrics import compute_mean, score_ranking, score_thresholds
from lookalike.evaluation.transforms import ROBUSTNESS_TRANSFORMS, transform_image

DESCRIPTORS = {
    "sectors": SectorsDescriptor(),
    "sectors without normalisation": SectorsDescriptor(normalise=False),
    "wavelet": WaveletDescriptor(),
}
QUERY_STRIDE = 5


def extract_global_vectors(content):
    """Return the global vector of the image file `content` for each of `DESCRIPTORS`."""
    image = decode_for_descriptors(content, DESCRIPTORS.values())
    return {name: descriptor.extract_features(image).global_vector for name, descriptor in DESCRIPTORS.items()}


def compute_oracle_f_measure(dataset, query_id, ranking):
    """Return the F-measure of `ranking` at the best threshold for this query, which a real search cannot know."""
    hit_counts = np.cumsum([dataset.is_relevant(query_id, image_id) for image_id, _ in ranking])
    return (2 * hit_counts / (np.arange(1, len(hit_counts) + 1) + hit_counts[-1])).max()


def measure_robustness(dataset, query_ids, rank_images):
    """Return P@20 by descriptor name and transform name."""
    precisions, rng = {name: {} for name in DESCRIPTORS}, np.random.default_rng(0)
    for transform_name, transform in ROBUSTNESS_TRANSFORMS.items():
        queries = {
            query_id: extract_global_vectors(transform_image(dataset.paths[query_id], transform, rng, 90))
            for query_id in query_ids
        }
        for name in DESCRIPTORS:
            scores = [
                score_ranking(dataset, query_id, dict(rank_images(name, vectors[name])[:21]))
                for query_id, vectors in queries.items()
            ]
            precisions[name][transform_name] = compute_mean([row["p20"] for row in scores])
    return precisions


def measure_f_measures(dataset, rankings):
    """Return the best F-measure of `rankings` with one threshold overall, per query and per category."""
    rankings_without_query, rankings_by_category = {}, {}
    for query_id, ranking in rankings.items():
        results = [(image_id, score) for image_id, score in ranking if image_id != query_id]
        rankings_without_query[query_id] = results
        rankings_by_category.setdefault(dataset.categories[query_id], {})[query_id] = results
    oracle_f_measures = [compute_oracle_f_measure(dataset, *item) for item in rankings.items()]
    return {
        "one threshold": score_thresholds(dataset, rankings_without_query)["best"],
        "a threshold for each query": compute_mean(oracle_f_measures),
        "a threshold for each category": {
            category: score_thresholds(dataset, category_rankings)["best"]["f_measure"]
            for category, category_rankings in rankings_by_category.items()
        },
    }


def measure_dataset(dataset):
    """Return the robustness and F-measure results on `dataset`, by exhaustive search."""
    image_ids = list(dataset.paths)
    query_ids = image_ids[::QUERY_STRIDE]
    vectors_by_id = {image_id: extract_global_vectors(path.read_bytes()) for image_id, path in dataset.paths.items()}
    matrices = {name: np.stack([vectors[name] for vectors in vectors_by_id.values()]) for name in DESCRIPTORS}

    def rank_images(descriptor_name, query_vector):
        scores = DESCRIPTORS[descriptor_name].compute_similarity(query_vector, matrices[descriptor_name])
        return [(image_ids[row], float(scores[row])) for row in np.argsort(-scores, kind="stable")]

    rankings = {query_id: rank_images("wavelet", vectors_by_id[query_id]["wavelet"]) for query_id in query_ids}
    return {
        "P@20": measure_robustness(dataset, query_ids, rank_images),
        "wavelet's best F-measure": measure_f_measures(dataset, rankings),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    print(json.dumps(measure_dataset(Dataset.from_directory(parser.parse_args().directory)), indent=2))
