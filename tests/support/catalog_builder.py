"""Fills a real catalog as the extract service would, so that tests need no running stack."""

import json
from functools import cache, partial
from hashlib import sha256

from lookalike.descriptors.base import get_shared_decode_side
from lookalike.descriptors.registry import create_descriptor, get_default_parameters
from lookalike.domain.records import Generation, ImageRecord, ImageSubmission, Upload, generate_token, make_image_key
from lookalike.imaging.decoding import decoder
from lookalike.ingestion.completion import CompletionService, Success
from lookalike.storage.files.factory import open_file_store


def build_generation(*descriptor_names, number=1):
    """Return a generation with the default parameters of each descriptor."""
    descriptors = {name: get_default_parameters(name, "normal") for name in descriptor_names}
    return Generation(number=number, detail="normal", descriptors=descriptors)


@cache
def extract_test_features(data):
    """Return (width, height, features by descriptor name) for the encoded image `data`."""
    descriptors = [
        create_descriptor(name, get_default_parameters(name, "normal"), None) for name in ("sectors", "wavelet")
    ]
    image = decoder.decode_image(data, side=partial(get_shared_decode_side, descriptors), max_pixels=10**8)
    return (
        image.width,
        image.height,
        {descriptor.name: descriptor.extract_features(image) for descriptor in descriptors},
    )


class CatalogBuilder:
    """Builds one collection with the descriptors that need no model."""

    def __init__(self, catalog, settings, name="things"):
        self.catalog, self.files = catalog, open_file_store(settings)
        self.uid = catalog.collections.create_collection(name, build_generation("sectors", "wavelet")).uid

    @property
    def record(self):
        return self.catalog.collections.find_by_uid(self.uid)

    def queue_images(self, files, metadata=None):
        """Store and queue `files`, which maps image ids to bytes. `metadata` is also keyed by image id."""
        submissions = []
        for image_id, data in files.items():
            token = generate_token(self.uid, make_image_key(self.uid, image_id))
            self.files.write(token, data)
            upload = Upload(token=token, sha256=sha256(data).hexdigest(), bytes=len(data))
            submissions.append(
                ImageSubmission(image_id, upload, metadata=json.dumps((metadata or {}).get(image_id, {})), stored=True)
            )
        self.catalog.images.accept_submissions(self.uid, submissions)

    def add_images(self, files, metadata=None):
        """Queue `files` and make them `ready`."""
        self.queue_images(files, metadata)
        self.process_stage("extract")

    def process_stage(self, stage):
        """Extract features for every image that awaits `stage`, in any collection, and commit them."""
        while lease := self.catalog.leases[stage].acquire_lease(100):
            outcomes = {}
            for image in map(ImageRecord.model_validate, lease.documents):
                width, height, features = extract_test_features(self.files.read(image.upload.token))
                generations = self.catalog.collections.find_by_uid(lease.collection).generations
                generation_features = {
                    generation.number: {name: features[name] for name in generation.descriptors}
                    for generation in generations
                }
                outcomes[image.key] = Success(image.upload.copy_with(width=width, height=height), generation_features)
            CompletionService(self.catalog).commit_results(lease, outcomes)

    def delete_images(self, *ids):
        self.catalog.images.delete_images(self.uid, ids)
