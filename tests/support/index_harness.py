"""A collection whose entries are written directly, and the index stores that follow it."""

import json
from dataclasses import dataclass, field

import numpy as np

from lookalike.domain.records import Generation, ImageRecord, Upload, generate_token, get_current_time, make_image_key
from lookalike.storage.repositories.frames import FramePart, StoredFrame, _build_document
from lookalike_query.index.base import make_row_key
from lookalike_query.replication.synchronizer import create_synchronizer
from tests.support.fake_descriptor import DESCRIPTORS, create_features

GENERATION = Generation(number=1, detail="normal", descriptors={"fake": {}})


@dataclass
class ImageSpec:
    """An image whose features depend on `seed`. Each page after the first has one figure."""

    seed: int
    metadata: dict = field(default_factory=dict)
    page_count: int = 1
    attributes: dict = field(default_factory=dict)
    """Overrides the fields of the upload."""
    descriptor_name = "fake"

    def get_features(self, frame=0, figure=0):
        return create_features((self.seed, frame, figure))


class IndexHarness:
    """Changes one collection of `catalog`, and keeps its expected contents in `images`."""

    def __init__(self, catalog, name="things"):
        self.catalog, self.uid = catalog, catalog.collections.create_collection(name, GENERATION).uid
        self.index_name = f"{self.uid}-1"
        self.images, self._records = {}, {}

    @property
    def record(self):
        return self.catalog.collections.find_by_uid(self.uid)

    def put_images(self, images):
        """Add or replace `images`, an `ImageSpec` by id, in one revision."""
        self.images |= images
        records = {image_id: self._create_record(image_id, spec) for image_id, spec in images.items()}
        self._records |= records
        features = [
            (records[image_id], {1: {spec.descriptor_name: spec.get_features()}}) for image_id, spec in images.items()
        ]
        self._commit_entries(self.catalog.entries.write_entries, features)

    def set_metadata(self, image_id, metadata):
        self.images[image_id].metadata = metadata
        record = self._records[image_id].copy_with(metadata=json.dumps(metadata))
        self._commit_entries(self.catalog.entries.update_metadata, [record])

    def delete_images(self, *image_ids):
        self.images = {image_id: spec for image_id, spec in self.images.items() if image_id not in image_ids}
        self._commit_entries(self.catalog.entries.write_tombstones, [self._records[image_id] for image_id in image_ids])

    def open_index(self, store):
        backend = store.open_backend(self.index_name, self.record, GENERATION, DESCRIPTORS)
        return create_synchronizer(self.catalog, GENERATION, backend)

    def get_view(self, index):
        """Return the view that a search would use now."""
        if not index.has_revision(self.record.revision):
            index.sync_to_revision(self.record, 60)
        return index.view

    def get_expected_features(self):
        """Return the features of each row, by row key."""
        return {
            make_row_key(image_id, frame, figure): spec.get_features(frame, figure)
            for image_id, spec in self.images.items()
            for frame in range(spec.page_count)
            for figure in range(2 if frame else 1)
        }

    def assert_index_matches(self, index):
        """Check the size, the mean, and a complete search of both spaces, against `images`."""
        view, features = self.get_view(index), self.get_expected_features()
        corpus, probe = view.select_images().create_corpus("fake"), create_features(0).global_vector.astype(np.float32)
        assert view.size == corpus.size == len(features)
        if features:
            mean = np.mean([item.global_vector for item in features.values()], axis=0, dtype=np.float64)
            np.testing.assert_allclose(corpus.mean, mean, atol=1e-6)
        for kind, find_rows in (("global", corpus.find_nearest), ("regions", corpus.find_nearest_regions)):
            assert get_row_keys(view, find_rows(probe, len(features) + 1)) == rank_row_keys(features, probe, kind)

    def _commit_entries(self, write_entries, items):
        self.catalog.database.run_transaction(
            lambda: write_entries(self.catalog.collections.increment_revision(self.uid), items)
        )

    def _create_record(self, image_id, spec):
        key = make_image_key(self.uid, image_id)
        fields = {"sha256": f"{spec.seed:064x}", "bytes": 5000, "width": 200, "height": 100} | spec.attributes
        frame_count = spec.page_count if spec.page_count > 1 else None
        upload = Upload(token=generate_token(self.uid, key), frame_count=frame_count, **fields)
        for frame in range(1, spec.page_count):
            parts = [
                FramePart(rect, {spec.descriptor_name: spec.get_features(frame, figure)})
                for figure, rect in enumerate([None, [1, 2, 30, 40]])
            ]
            self.catalog.database.frames.insert_one(
                _build_document(self.uid, upload, 1, StoredFrame(frame, 300, 400, parts))
            )
        return ImageRecord(
            key=key,
            collection=self.uid,
            id=image_id,
            status="ready",
            metadata=json.dumps(spec.metadata),
            upload=upload,
            live=upload,
            updated_at=get_current_time(),
        )


def create_specs(seeds):
    """Return an image for each seed, under the id `str(seed)`."""
    return {str(seed): ImageSpec(seed, {"parity": seed % 2}) for seed in seeds}


def get_row_keys(view, rows):
    return [view.get_id(row) for row in rows.tolist()]


def rank_row_keys(features, probe, kind):
    """Return the keys of `features` by the distance of their `global` vector, or nearest region, to `probe`."""

    def get_sort_key(row_key):
        item = features[row_key]
        vectors = item.global_vector[None] if kind == "global" else item.region_vectors / 32
        return np.square(vectors.astype(np.float64) - probe).sum(axis=1).min(), row_key

    return sorted(features, key=get_sort_key)
