"""A reference `Corpus` that searches in-memory arrays exhaustively."""

import copy

import numpy as np

from lookalike.descriptors.base import FeatureBatch


class InMemoryCorpus:
    """A corpus in which row i is `image_features[i]`."""

    def __init__(self, descriptor, image_features):
        self.features = FeatureBatch.from_features(image_features)
        self.size = len(image_features)
        self.mean = self.features.global_vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.eligible = np.ones(self.size, bool)
        self._vectors = descriptor.compute_index_vectors(self.features.global_vectors)
        self._instances = descriptor.decode_instances(self.features.region_vectors)

    def exclude_rows(self, *rows):
        """Return a view of this corpus in which `rows` are ineligible."""
        view = copy.copy(self)
        view.eligible = self.eligible.copy()
        view.eligible[list(rows)] = False
        return view

    def include_all_rows(self):
        """Return a view of this corpus in which every row is eligible."""
        view = copy.copy(self)
        view.eligible = np.ones(self.size, bool)
        return view

    def find_nearest(self, vector, count):
        return self._select_nearest(_compute_relative_distances(self._vectors, vector), count)

    def find_nearest_regions(self, instance, count):
        return self._select_nearest(
            np.minimum.reduceat(_compute_relative_distances(self._instances, instance), self.features.starts[:-1]),
            count,
        )

    def get_global_vectors(self, rows):
        return self.features.global_vectors[rows]

    def get_features(self, rows):
        region_counts = np.diff(self.features.starts)[rows]
        starts = np.concatenate([[0], region_counts.cumsum()])
        region_indices = np.repeat(self.features.starts[rows] - starts[:-1], region_counts) + np.arange(starts[-1])
        return FeatureBatch(
            self.features.global_vectors[rows],
            self.features.region_vectors[region_indices],
            self.features.boxes[region_indices],
            starts,
        )

    def _select_nearest(self, distances, count):
        order = np.argsort(distances, kind="stable")
        return order[self.eligible[order]][:count]


def _compute_relative_distances(points, point):
    """Return the squared L2 distances from `point`, minus a constant."""
    return np.vecdot(points, points) - 2 * np.vecdot(points, point)


def sort_ranking(ranking):
    """Return the indices that sort `ranking` as the query service does, with rows as ids."""
    return np.lexsort((ranking.rows, ranking.sort_keys))
