"""Selects the images to verify by the model's vectors, for copies that the keypoint index cannot find."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features
from lookalike.descriptors.regions.descriptor import RegionsDescriptor
from lookalike.descriptors.regions.layout import REGIONS_PER_TILE
from lookalike.imaging.arrays import DecodedImage, Floats, Pixels, Rows
from lookalike.imaging.boxes import NormalizedBox
from lookalike.methods import get_required_descriptors
from lookalike.ranking.corpus import Corpus
from lookalike_query.copies.exact_duplicates import exclude_with_duplicates
from lookalike_query.copies.verifier import Candidate
from lookalike_query.index.base import IndexView, Selection

(DESCRIPTOR_NAME,) = get_required_descriptors("copies")
NEIGHBORS_PER_PROBE = 10
NEIGHBOR_BATCH_SIZE, CANDIDATE_BATCH_SIZE = 8, 48
BASELINE_RANK = 32
"""A tile's gain for a probe is measured against the similarity of the tile at this rank."""
PROBE_DECAY = 0.8
"""The fraction of its weight that a probe loses when its best tile is selected."""
CROP_MARGIN = 0.15
"""The fraction cropped from each side at odd rotations, because a photo or screenshot surrounds its subject."""
MAX_WINDOW_AREA = 0.5
"""The fraction of an image above which a window has no more detail than the thumbnail."""


class Probes(NamedTuple):
    """The query vectors of a candidate search, each of shape (count, dimension)."""

    global_vectors: Floats
    region_vectors: Floats

    @classmethod
    def from_features(cls, descriptor: Descriptor, image_features: Sequence[Features]) -> Self:
        """Use the global vector and the first tile, which covers the full image, of each of `image_features`."""
        return cls(
            descriptor.compute_index_vectors(np.stack([features.global_vector for features in image_features])),
            descriptor.decode_instances(
                np.concatenate([features.region_vectors[:REGIONS_PER_TILE] for features in image_features])
            ),
        )


def is_tiled(view: IndexView) -> bool:
    """Return whether `view` has tiles, which show details that are too small for its keypoints."""
    return bool(cast("RegionsDescriptor", view.descriptors[DESCRIPTOR_NAME]).tile_side)


def iterate_neighbors(view: IndexView, selection: Selection, global_vector: NDArray[np.float16]) -> Iterator[Candidate]:
    """Yield the images of `selection` by their distance to `global_vector`, as candidates for a full copy."""
    vector = view.descriptors[DESCRIPTOR_NAME].compute_index_vectors(global_vector)
    while rows := selection.create_corpus(DESCRIPTOR_NAME).find_nearest(vector, NEIGHBOR_BATCH_SIZE).tolist():
        yield from (Candidate(row, needs_keypoints=False) for row in rows)
        selection = exclude_with_duplicates(view, selection, rows)


def iterate_candidates(view: IndexView, selection: Selection, probes: Probes) -> Iterator[Candidate]:
    """Yield the results of `find_candidates` until `selection` is exhausted."""
    while candidates := find_candidates(view, selection, probes, CANDIDATE_BATCH_SIZE):
        yield from candidates
        selection = exclude_with_duplicates(view, selection, {candidate.row for candidate in candidates})


def find_candidates(view: IndexView, selection: Selection, probes: Probes, count: int) -> list[Candidate]:
    """Return up to `count` candidates from `selection`, the most likely copy first.

    They have a tile that is unusually similar to one of `probes`. A crop shares only a few regions with its
    original, so one high similarity outweighs many moderate ones.
    """
    corpus = selection.create_corpus(DESCRIPTOR_NAME)
    neighbors = [corpus.find_nearest(vector, NEIGHBORS_PER_PROBE) for vector in probes.global_vectors]
    neighbors += [corpus.find_nearest_regions(vector, NEIGHBORS_PER_PROBE) for vector in probes.region_vectors]
    # Rows differ between replicas, and ids do not.
    rows = sorted(set(np.concatenate(neighbors).tolist()), key=view.get_id)
    if not rows:
        return []
    descriptor = view.descriptors[DESCRIPTOR_NAME]
    batches = (_score_tiles(corpus, descriptor, np.array(batch), probes) for batch in batched(rows, 16, strict=False))
    tile_rows, tile_boxes, similarities = map(np.concatenate, zip(*batches, strict=True))
    baselines = np.sort(similarities, axis=0)[-min(BASELINE_RANK, len(similarities))]
    gains = np.square(np.maximum(similarities - baselines, 0) / (1.02 - baselines))
    tiles = select_diverse_tiles(gains, count)
    return list(dict.fromkeys(Candidate(int(tile_rows[tile]), _compute_window(tile_boxes[tile])) for tile in tiles))


def rotate_probe_image(pixels: Pixels, quarter_turns: int) -> DecodedImage:
    """Return `pixels` rotated, and cropped at odd `quarter_turns`. The model is not rotation-invariant."""
    top, left = (int(side * CROP_MARGIN) * (quarter_turns % 2) for side in pixels.shape[:2])
    rotated_pixels = np.rot90(pixels[top : -top or None, left : -left or None], quarter_turns).copy()
    return DecodedImage(rotated_pixels, *rotated_pixels.shape[1::-1])


def select_diverse_tiles(gains: Floats, count: int) -> Iterator[int]:
    """Yield up to `count` tile indices, greedily by weighted `gains` of shape (tiles, probes).

    Each selected tile lowers the weights of the probes that it matches. Otherwise a screenshot's candidates would all
    be screenshots, selected by the text around the embedded image.
    """
    weights, is_available = np.ones(gains.shape[1], np.float32), np.ones(len(gains), bool)
    decay_rates = PROBE_DECAY / (gains.max(axis=0) + 1e-9)
    for _ in range(min(count, len(gains))):
        yield (tile := int(np.where(is_available, gains @ weights, -1).argmax()))
        is_available[tile] = False
        weights *= 1 - decay_rates * gains[tile]


def _score_tiles(corpus: Corpus, descriptor: Descriptor, rows: Rows, probes: Probes) -> tuple[Rows, Floats, Floats]:
    """Return, for each tile of `rows`, its row, its region boxes, and its cosine similarity to each probe."""
    batch = corpus.get_features(rows)
    region_similarities = (descriptor.decode_instances(batch.region_vectors) @ probes.region_vectors.T).reshape(
        -1, REGIONS_PER_TILE, len(probes.region_vectors)
    )
    global_similarities = np.zeros((len(region_similarities), len(probes.global_vectors)), np.float32)
    global_similarities[batch.starts[:-1] // REGIONS_PER_TILE] = (
        descriptor.compute_index_vectors(batch.global_vectors) @ probes.global_vectors.T
    )
    return (
        rows.repeat(np.diff(batch.starts) // REGIONS_PER_TILE),
        batch.boxes.astype(np.float32).reshape(-1, REGIONS_PER_TILE, 4),
        np.hstack([global_similarities, region_similarities.max(axis=1)]),
    )


def _compute_window(region_boxes: Floats) -> NormalizedBox | None:
    """Return a tile's bounds padded by half a tile, as a match may cross its edge, or None above `MAX_WINDOW_AREA`."""
    start, end = region_boxes[:, :2].min(axis=0), region_boxes[:, 2:].max(axis=0)
    left, top, right, bottom = np.concatenate([1.5 * start - end / 2, 1.5 * end - start / 2]).clip(0, 1).tolist()
    return (left, top, right, bottom) if (right - left) * (bottom - top) < MAX_WINDOW_AREA else None
