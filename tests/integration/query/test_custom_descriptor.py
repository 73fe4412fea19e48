"""A descriptor with its own model is indexed and searched after adding one entry to `methods.DESCRIPTORS`."""

import io
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from lookalike import methods
from lookalike.descriptors.base import Descriptor, Features
from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.records import ImageRecord, ImageSubmission, Upload, generate_token, make_image_key
from lookalike.encoders.base import EncoderProvider
from lookalike.imaging.arrays import l2_normalize
from lookalike.imaging.decoding.sequences import FrameSequence
from lookalike.ingestion.completion import CompletionService, Success
from lookalike.messaging.messages import LearnTask, SearchTask
from lookalike.models import Query
from lookalike.ranking.strategies import get_strategy
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike_extract.extraction import extract_image
from lookalike_query.index.local.backend import LocalIndexStore
from lookalike_query.replication.replica import Replica
from lookalike_query.search.decoder_pool import DecoderPool
from lookalike_query.search.handler import SearchHandler
from lookalike_query.search.query_images import QueryImageLoader
from tests.support.catalog_builder import build_generation

COLORS = {
    "red": (250, 10, 10),
    "orange": (250, 110, 10),
    "yellow": (250, 240, 10),
    "pink": (250, 10, 140),
    "blue": (10, 10, 250),
}


class MeanColorEncoder:
    """The toy model, which encodes an image as its normalized mean color."""

    def encode_image(self, pixels):
        return l2_normalize(pixels.mean(axis=(0, 1), dtype=np.float32))


class ToyEncoders:
    """An `EncoderProvider` for the toy model."""

    def get_image_encoder(self, model_id):
        return {"mean-color": MeanColorEncoder()}[model_id]


ENCODERS = ToyEncoders()


@dataclass(frozen=True)
class ColorDescriptor(Descriptor):
    """The toy descriptor: the cosine similarity of mean colors, with no regions."""

    name = "color"
    model_id = "mean-color"

    encoders: EncoderProvider

    @classmethod
    def get_default_parameters(cls, detail):
        return {}

    @classmethod
    def from_parameters(cls, parameters, encoders):
        return cls(encoders)

    def get_decode_side(self, width, height):
        return 16

    def extract_features(self, image):
        vector = self.encoders.get_image_encoder(self.model_id).encode_image(image.pixels)
        return Features(vector.astype(np.float16), np.empty((0, 3), np.float16), np.empty((0, 4), np.float16))

    def compute_index_vectors(self, global_vectors):
        return l2_normalize(global_vectors.astype(np.float32))

    def compute_similarity(self, query_vector, global_vectors):
        return self.compute_index_vectors(global_vectors) @ self.compute_index_vectors(query_vector)


def encode_solid_image(color):
    Image.new("RGB", (64, 48), color).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def index_colors(catalog, collection, settings):
    """Submit an image for each of `COLORS`, then extract and commit its features as the extract service does."""
    files = {image_id: encode_solid_image(color) for image_id, color in COLORS.items()}
    submissions = []
    for image_id, data in files.items():
        upload = Upload(token=generate_token(collection.uid, make_image_key(collection.uid, image_id)), bytes=len(data))
        submissions.append(ImageSubmission(image_id, upload, stored=True))
    catalog.images.accept_submissions(collection.uid, submissions)
    lease, outcomes = catalog.leases["extract"].acquire_lease(len(files)), {}
    for image in map(ImageRecord.model_validate, lease.documents):
        decode = partial(FrameSequence(files[image.id], settings.max_pixels).decode_frame, 0)
        result = extract_image(decode, collection.generations, ENCODERS)
        outcomes[image.key] = Success(image.upload.copy_with(width=result.width, height=result.height), result.features)
    CompletionService(catalog).commit_results(lease, outcomes)


@pytest.fixture
def handler(settings, monkeypatch):
    """A search handler whose catalog has one collection, of `COLORS`, with only the toy descriptor."""
    monkeypatch.setitem(methods.DESCRIPTORS, "color", methods.DescriptorEntry(f"{__name__}:ColorDescriptor"))
    with (
        closing(Catalog(settings)) as catalog,
        closing(LocalIndexStore(settings.data / "index", catalog.database)) as index_store,
        closing(DecoderPool(1, settings.max_pixels, timeout_s=60)) as decoder_pool,
    ):
        index_colors(catalog, catalog.collections.create_collection("colors", build_generation("color")), settings)
        image_loader = QueryImageLoader(settings, open_file_store(settings), decoder_pool)
        yield SearchHandler(catalog, Replica(catalog, index_store, ENCODERS), image_loader, copy_search=None)


def search_ids(handler, file=None, **query_fields):
    """Return the ranked ids of a search, running the feedback service's step in this process if it has labels."""
    (collection,) = handler.catalog.collections.list_collections()
    query, deadline = Query(**query_fields), time.time() + 60
    task = SearchTask("test", "test", deadline, collection.uid, collection.revision, "color", query, bool(file))
    message = handler.run_step(task, lambda: file)
    if isinstance(message, LearnTask):
        strategy = get_strategy(
            create_descriptor(message.search.method, message.descriptors[message.search.method], ENCODERS)
        )
        concept = strategy.learn_concept(message.example, message.positives, message.negatives, message.context)
        message = handler.run_step(replace(message.search, concept=concept), lambda: file)
    return [hit["id"] for hit in message.hits]


def test_search_by_id_and_by_file_ranks_by_custom_similarity(handler):
    assert search_ids(handler, id="red") == ["orange", "pink", "yellow", "blue"]
    assert search_ids(handler, encode_solid_image((60, 10, 250)), limit=2) == ["blue", "pink"]


def test_labels_change_ranking_of_custom_descriptor(handler):
    assert search_ids(handler, id="red", exclude=["yellow", "blue"]) == ["orange", "pink"]
    assert search_ids(handler, id="red", positive=["blue"], negative=["yellow"]) == ["pink", "orange"]


def test_list_model_ids_returns_model_of_custom_descriptor(handler):
    handler.replica.sync_collections()
    assert handler.replica.list_model_ids() == {"mean-color"}
