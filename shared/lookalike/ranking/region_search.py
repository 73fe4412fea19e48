"""Box queries for `regions`: ranks images by their best-matching region, and localizes each match."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import FeatureBatch, Features
from lookalike.descriptors.regions.descriptor import RegionsDescriptor
from lookalike.descriptors.regions.layout import (
    REGIONS_PER_TILE,
    RegionVectors,
    decode_levels,
    get_aspect_ratio,
    get_tile_labels,
)
from lookalike.imaging.arrays import Floats, Rows, l2_normalize
from lookalike.imaging.boxes import FULL_IMAGE_BOX, NormalizedBox
from lookalike.ranking.candidate_tiers import get_first_tier_size, rank_in_tiers
from lookalike.ranking.corpus import Corpus, Example, Ranking
from lookalike.ranking.diffusion import center_vectors, find_unique_rows, rerank_by_diffusion
from lookalike.ranking.localization import fit_window, localize_results
from lookalike.ranking.whitening import Whitening

_CONTEXT_WEIGHT = 0.7
_MIN_BOX_PATCHES = 25
_MAX_FIRST_TIER_REGIONS = 48_000
"""Shrinks the first tier when images have many regions: about 36 tiled images of 4,000 px."""
_BATCH_SIZE, _TILED_BATCH_SIZE = 100, 12
_WHITENING_SAMPLE_SIZE = 1000
"""The number of regions to which the whitening is fitted."""
_CHUNK_SIZE = 1024
"""The number of regions decoded at a time, so that they fit in the CPU cache for any image size."""


@dataclass(frozen=True, slots=True)
class ScoredBatch:
    """A batch of images, with the whitened cosine between the query and each of `features.region_vectors`."""

    rows: Rows
    features: FeatureBatch
    cosines: Floats


class RegionQuery:
    """The example's crop, or else its full image, prepared for a search of one collection's regions.

    Attributes:
        crop_features: The features of the crop, or of the full image.
        batch_size: The number of images to load at a time.
        probe: The vector for index lookups, which emphasizes the distinctive parts of the crop.
        localization_vector: A vector that represents all parts of the crop, to measure the extent of a match.
        whitening: The transform fitted to the regions of the first tier.
        direction: The query vector under `whitening`.
        first_tier_batches: The scored images of the first tier.
    """

    def __init__(self, corpus: Corpus, descriptor: RegionsDescriptor, example: Example) -> None:
        self._corpus, self._descriptor = corpus, descriptor
        self.crop_features = example.crop_features or example.features
        self.batch_size = _TILED_BATCH_SIZE if descriptor.tile_side else _BATCH_SIZE
        global_vector, mean_patch = (
            l2_normalize(self.crop_features.global_vector),
            self._compute_mean_patch(self.crop_features.region_vectors[:REGIONS_PER_TILE]),
        )
        # The crop shows the object enlarged and isolated. Its source image shows it in context, as other images do.
        context_vector, purity = (
            self._compute_context_vector(example.features, example.box) if example.box else (mean_patch, 1.0)
        )
        context_weight = np.float32(_CONTEXT_WEIGHT * purity**0.5)
        self.probe = l2_normalize(global_vector + context_weight * context_vector)
        self.localization_vector = l2_normalize(mean_patch + (global_vector + context_weight * context_vector) / 2)

        batches = self._load_first_tier()
        batch_vectors = [features.region_vectors[:, : len(global_vector)] for _, features in batches]
        sample_step = max(sum(map(len, batch_vectors)) // _WHITENING_SAMPLE_SIZE, 1)
        # A step coprime to the 12 regions of a tile samples every region index equally.
        sample_step += int(np.gcd(sample_step + np.arange(4), REGIONS_PER_TILE).argmin())
        self.whitening = Whitening.from_instances(
            l2_normalize(
                np.vstack(
                    [
                        self.crop_features.region_vectors[:REGIONS_PER_TILE, : len(global_vector)],
                        *(vectors[::sample_step] for vectors in batch_vectors),
                    ]
                )
            )
        )
        self.direction = l2_normalize(self.whitening(global_vector) + context_weight * self.whitening(context_vector))
        self.first_tier_batches = [self._score_batch(*batch) for batch in batches]

    def score_rows(self, rows: Rows) -> ScoredBatch:
        """Load the images of `rows` and score their regions."""
        return self._score_batch(rows, self._corpus.get_features(rows))

    def _score_batch(self, rows: Rows, features: FeatureBatch) -> ScoredBatch:
        """Compute the whitened cosine between the query and each region of `features`."""
        chunks = map(
            self._descriptor.decode_instances,
            np.split(features.region_vectors, range(_CHUNK_SIZE, len(features.region_vectors), _CHUNK_SIZE)),
        )
        return ScoredBatch(
            rows,
            features,
            np.vstack([self.whitening.compute_cosines(chunk, self.direction[None]) for chunk in chunks])[:, 0],
        )

    def _load_first_tier(self) -> list[tuple[Rows, FeatureBatch]]:
        """Load the images nearest to `probe` in batches, until they have `_MAX_FIRST_TIER_REGIONS` regions."""
        rows = self._corpus.find_nearest_regions(self.probe, get_first_tier_size(self._corpus))
        batches, region_count = [], 0
        for start in range(0, len(rows), self.batch_size):
            features = self._corpus.get_features(batch_rows := rows[start : start + self.batch_size])
            batches.append((batch_rows, features))
            if (region_count := region_count + len(features.region_vectors)) >= _MAX_FIRST_TIER_REGIONS:
                break
        return batches

    def _compute_mean_patch(self, tile: RegionVectors) -> Floats:
        """Return the normalized mean of the regions of `tile`, weighted by their patch counts."""
        return l2_normalize(
            np.bincount(get_tile_labels(tile).ravel(), minlength=REGIONS_PER_TILE)
            @ self._descriptor.decode_instances(tile)
        )

    def _compute_context_vector(self, features: Features, box: NormalizedBox) -> tuple[Floats, float]:
        """Return the weighted mean of the regions that overlap `box`, and the mean fraction of their area inside it.

        Uses the coarsest level in which `box` covers `_MIN_BOX_PATCHES` patches, or else the finest.
        """
        for level in decode_levels(features.region_vectors):
            row_coverage, column_coverage = (
                np.diff(np.clip(np.arange(size + 1), start * size, end * size))
                for size, start, end in zip(level.regions.shape, box[1::-1], box[:1:-1], strict=True)
            )
            if row_coverage.sum() * column_coverage.sum() >= _MIN_BOX_PATCHES:
                break
        covered_areas = np.bincount(level.regions.ravel(), np.outer(row_coverage, column_coverage).ravel())
        region_indices = np.flatnonzero(covered_areas)
        covered_fractions = covered_areas[region_indices] / np.bincount(level.regions.ravel())[region_indices]
        weights = covered_areas[region_indices] * covered_fractions**2
        weights /= weights.sum()
        return l2_normalize(
            weights @ self._descriptor.decode_instances(features.region_vectors[region_indices])
        ), float(weights @ covered_fractions)


_TOP_REGION_COUNT = 3
"""The number of regions that represent an image in the diffusion graph."""
_INVERSE_TEMPERATURE = 15
_EXPANSION_COUNT, _EXPANSION_WEIGHT = 10, 1.5
_SCENE_WEIGHT = 0.6
_SECOND_MODEL_WEIGHT = 0.5
"""The fraction of a score that comes from the second model's similarity between the crop and the full image."""


@dataclass(frozen=True, slots=True)
class SecondModel:
    """Another model's centered unit vectors: that of the crop, and those of the full images in given rows."""

    crop_vector: Floats
    get_vectors: Callable[[Rows], Floats]

    def blend_scores(self, cosines: Floats, vectors: Floats) -> Floats:
        """Return the weighted mean of the regions' `cosines` and the cosines of `vectors` to the crop."""
        crop_cosines = np.vecdot(vectors, self.crop_vector).clip(max=1)
        return np.asarray(cosines + _SECOND_MODEL_WEIGHT * (crop_cosines - cosines), np.float32)


def rank_by_region(
    corpus: Corpus,
    descriptor: RegionsDescriptor,
    example: Example,
    query: RegionQuery,
    depth: int,
    second_model: SecondModel | None = None,
) -> Ranking:
    """Return the top `depth` images with boxes. A `second_model` contributes to the scores, but not to the boxes.

    A score is a whitened cosine, or 1 if the global vector equals that of the example or of its crop.
    """
    first_tier_rows = np.concatenate([np.empty(0, np.int64), *(batch.rows for batch in query.first_tier_batches)])
    if not len(first_tier_rows):
        return Ranking(first_tier_rows, np.empty(0, np.float32))
    global_vectors = np.vstack([batch.features.global_vectors for batch in query.first_tier_batches])
    exact_match_boxes = {
        row: box
        for features, box in ((query.crop_features, FULL_IMAGE_BOX), (example.features, example.box or FULL_IMAGE_BOX))
        for row in first_tier_rows[
            (global_vectors.view(np.uint16) == features.global_vector.view(np.uint16)).all(axis=1)
        ].tolist()
    }

    def find_candidates(count: int) -> Rows:
        return first_tier_rows if count == len(first_tier_rows) else corpus.find_nearest_regions(query.probe, count)

    def score_rows(rows: Rows, is_first_tier: bool) -> Ranking:
        if is_first_tier:
            return Ranking(
                rows,
                np.where(
                    np.isin(rows, list(exact_match_boxes)),
                    1,
                    _score_first_tier(corpus, descriptor, query, first_tier_rows, global_vectors, second_model),
                ),
            )
        batch = query.score_rows(rows)
        cosines = np.maximum.reduceat(batch.cosines, batch.features.starts[:-1]).clip(max=1)
        return Ranking(
            rows, second_model.blend_scores(cosines, second_model.get_vectors(rows)) if second_model else cosines
        )

    aspect_ratio = get_aspect_ratio(query.crop_features.region_vectors)

    def localize_match(row: int, region_vectors: RegionVectors) -> NormalizedBox:
        return exact_match_boxes.get(row) or fit_window(
            region_vectors,
            np.vecdot(descriptor.decode_instances(region_vectors), query.localization_vector),
            aspect_ratio,
        )

    return localize_results(
        corpus,
        rank_in_tiers(find_candidates, score_rows, len(first_tier_rows), depth, query.batch_size),
        depth,
        localize_match,
    )


def _score_first_tier(
    corpus: Corpus,
    descriptor: RegionsDescriptor,
    query: RegionQuery,
    rows: Rows,
    global_vectors: NDArray[np.float16],
    second_model: SecondModel | None,
) -> Floats:
    """Return the first tier's scores, reranked by diffusion over both top regions and global vectors."""
    encoded_regions = np.vstack([_select_top_regions(batch) for batch in query.first_tier_batches])
    unique_indices, inverse_indices = find_unique_rows(np.hstack([global_vectors.view(np.int8), encoded_regions[:, 0]]))
    top_regions = query.whitening(
        descriptor.decode_instances(encoded_regions[unique_indices].reshape(-1, encoded_regions.shape[2]))
    )
    top_regions = top_regions.reshape(len(unique_indices), _TOP_REGION_COUNT, -1)
    cosines = np.vecdot(top_regions, query.direction).max(axis=1).clip(max=1)
    top_indices = np.argsort(-cosines, kind="stable")[:_EXPANSION_COUNT]
    expansion = l2_normalize(
        cosines[top_indices].clip(0) ** 2 @ _pool_top_regions(top_regions[top_indices], query.direction)
    )
    expanded_query = l2_normalize(query.direction + _EXPANSION_WEIGHT * expansion)
    object_vectors = np.vstack([expanded_query, _pool_top_regions(top_regions, expanded_query)])
    scene_vectors = center_vectors(
        np.vstack([query.crop_features.global_vector, global_vectors[unique_indices]]), corpus, descriptor
    )
    nodes = l2_normalize(np.hstack([object_vectors, _SCENE_WEIGHT * scene_vectors]))
    if second_model:
        vectors = second_model.get_vectors(rows[unique_indices])
        cosines = second_model.blend_scores(cosines, vectors)
        nodes = l2_normalize(np.hstack([nodes, np.vstack([second_model.crop_vector, vectors])]))
    return rerank_by_diffusion(nodes[0], nodes[1:], cosines)[inverse_indices]


def _select_top_regions(batch: ScoredBatch) -> RegionVectors:
    """Return each image's best regions, still encoded, best first: shape (images, _TOP_REGION_COUNT, row size)."""
    starts = batch.features.starts
    order = np.lexsort((-batch.cosines, np.repeat(np.arange(len(starts) - 1), np.diff(starts))))
    return np.asarray(batch.features.region_vectors[order[starts[:-1, None] + np.arange(_TOP_REGION_COUNT)]], np.int8)


def _pool_top_regions(top_regions: Floats, direction: Floats) -> Floats:
    """Return a softmax-weighted mean per image, because an object often spans several regions with similar scores."""
    return l2_normalize(np.vecmat(np.exp(_INVERSE_TEMPERATURE * np.vecdot(top_regions, direction)), top_regions))
