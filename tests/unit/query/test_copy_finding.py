"""Copy searches and stored copies on a real keypoint index. Only the model is replaced."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import sha256
from types import SimpleNamespace

import numpy as np
import pytest

from lookalike.descriptors.base import Features
from lookalike.descriptors.keypoints import KeypointsDescriptor
from lookalike.descriptors.regions.layout import REGIONS_PER_TILE
from lookalike.domain.records import get_thumbnail_name
from lookalike.errors import UnavailableError
from lookalike.imaging.arrays import DecodedImage, resize_image
from lookalike.models import Query
from lookalike_query.copies.search import CopySearch
from lookalike_query.copies.stored import StoredCopyFinder
from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.index.base import IndexedImage, Upsert
from lookalike_query.index.local.writer import LocalIndex
from lookalike_query.search.query_images import QueryImage
from tests.support.fake_descriptor import FakeDescriptor
from tests.support.transforms import (
    create_smooth_image,
    draw_caption,
    encode_jpeg,
    load_photo,
    paste_image,
    recompress_jpeg,
)

PHOTO_NAMES = ("coffee", "astronaut", "chelsea", "rocket")


@dataclass
class ColorDescriptor(FakeDescriptor):
    """Stands in for `regions`, with 4 × 4 colors as every vector."""

    tile_side = None
    call_count: int = 0

    def extract_features(self, image):
        self.call_count += 1
        vector = resize_image(image.pixels, 4, 4).ravel().astype(np.float16) / 256
        boxes = np.tile(np.float16([0, 0, 1, 1]), (REGIONS_PER_TILE, 1))
        return Features(vector, np.tile(vector, (REGIONS_PER_TILE, 1)), boxes)


@dataclass
class Harness:
    directory: object
    thumbnails: dict = field(default_factory=dict)
    model: ColorDescriptor = field(default_factory=ColorDescriptor)

    def __post_init__(self):
        self.verifier = CopyVerifier(SimpleNamespace(read=self.thumbnails.__getitem__), None, 100)

    def create_view(self, pixels_by_id, *, has_keypoints=True):
        descriptors = {"regions": self.model} | ({"keypoints": KeypointsDescriptor()} if has_keypoints else {})
        changes, features_by_hash = {}, {}
        for image_id, pixels in pixels_by_id.items():
            image = DecodedImage(np.ascontiguousarray(pixels), *pixels.shape[1::-1])
            digest = sha256(image.pixels).hexdigest()
            if digest not in features_by_hash:
                self.thumbnails[get_thumbnail_name(digest)] = encode_jpeg(image.pixels)
                features_by_hash[digest] = {name: value.extract_features(image) for name, value in descriptors.items()}
            record = IndexedImage(image_id, digest, digest, image.width, image.height, 1, "{}")
            changes[image_id] = Upsert(record, features_by_hash[digest])
        index = LocalIndex(self.directory / str(len(self.thumbnails)), descriptors)
        index.apply_changes(changes, 1)
        self.model.call_count = 0
        return index.view

    def search_ids(self, view, pixels, limit=1000, timeout_s=600):
        image = DecodedImage(np.ascontiguousarray(pixels), *pixels.shape[1::-1])
        image_loader = SimpleNamespace(decoder_pool=SimpleNamespace(decode_image=lambda *_: image))
        query_image = QueryImage("the file", "0" * 64, image.width, image.height, bytes)
        with ThreadPoolExecutor(2) as executor:
            hits = CopySearch(image_loader, self.verifier, executor).find_copies(
                view, view.select_images(), query_image, Query(limit=limit), time.time() + timeout_s
            )
        return [hit["id"] for hit in hits]


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path)


def load_photos():
    return {name: load_photo(name, 320) for name in PHOTO_NAMES}


def test_search_finds_rotated_crop_without_running_model(harness):
    view = harness.create_view(load_photos())
    assert harness.search_ids(view, np.rot90(load_photo("coffee", 320)[20:160, 50:250])) == ["coffee"]
    assert harness.model.call_count == 0


@pytest.mark.parametrize("has_keypoints", [True, False])
def test_search_finds_smooth_image_by_model(harness, has_keypoints):
    images = {str(seed): create_smooth_image(seed) for seed in range(4)}
    view = harness.create_view(images, has_keypoints=has_keypoints)
    assert harness.search_ids(view, recompress_jpeg(np.rot90(images["2"]))) == ["2"]


def test_search_without_copy_runs_model_once(harness):
    assert harness.search_ids(harness.create_view(load_photos()), load_photo("camera")) == []
    assert harness.model.call_count == 1


def test_search_returns_more_copies_than_one_lookup_has(harness):
    photo = load_photo("coffee", 160)
    crops = {f"crop-{offset}": photo[offset % 9 :, offset // 9 :] for offset in range(1, 41)}
    view = harness.create_view(load_photos() | crops | {f"same-{index}": photo[:-9] for index in range(200)})
    ids = harness.search_ids(view, photo)
    assert len(ids) == 1 + 40 + 200
    assert harness.search_ids(view, photo, limit=5) == ids[:5]


def test_search_raises_on_timeout_instead_of_truncating_results(harness):
    with pytest.raises(UnavailableError, match="timed out"):
        harness.search_ids(harness.create_view(load_photos()), load_photo("coffee"), timeout_s=0)


def test_shared_watermark_neither_hides_copy_nor_is_verified_for_every_image(harness, monkeypatch):
    def add_watermark(pixels):
        return paste_image(load_photo("logo", 70), draw_caption(pixels, "EXAMPLE PHOTO AGENCY", 0.9), 5, 5)

    images = {str(seed): add_watermark(create_smooth_image(seed, 320, 213)) for seed in range(40)}
    view = harness.create_view(images | {"coffee": add_watermark(load_photo("coffee", 320))})
    uploads = harness.create_view({"copy": add_watermark(load_photo("coffee", 320))[:190, :280]})
    verified_rows, verify_stored_pair = [], harness.verifier.verify_stored_pair

    def record_verification(example, image, candidate):
        verified_rows.append(candidate.row)
        return verify_stored_pair(example, image, candidate)

    monkeypatch.setattr(harness.verifier, "verify_stored_pair", record_verification)
    assert list(StoredCopyFinder(harness.verifier).find_references(uploads, 0, view)) == [view.find_row("coffee")]
    assert len(verified_rows) <= 13


def test_stored_matches_are_equal_in_both_directions(harness):
    photos = load_photos() | {"smooth": create_smooth_image(0)}
    references = harness.create_view(photos)
    uploads = harness.create_view(
        {
            "coffee": np.fliplr(photos["coffee"])[30:180, 40:260],
            "astronaut": np.rot90(photos["astronaut"]),
            "rocket": photos["rocket"],
            "smooth": recompress_jpeg(photos["smooth"][::2, ::2]),
            "unrelated": load_photo("camera", 320),
        }
    )
    finder = StoredCopyFinder(harness.verifier)
    matches_by_image = {
        (uploads.get_id(row), references.get_id(reference_row)): match.score
        for row in uploads.list_rows().tolist()
        for reference_row, match in finder.find_references(uploads, row, references).items()
    }
    matches_by_reference = {
        (uploads.get_id(row), references.get_id(reference_row)): match.score
        for reference_row in references.list_rows().tolist()
        for row, match in finder.find_images(references, reference_row, uploads).items()
    }
    assert matches_by_image == matches_by_reference
    assert matches_by_image.keys() == {(name, name) for name in ("coffee", "astronaut", "rocket", "smooth")}


def test_strict_verifier_raises_for_unreadable_candidate(harness):
    references = harness.create_view(load_photos())
    uploads = harness.create_view({"copy": load_photo("coffee", 320)[20:]})

    def read_thumbnail(name):
        if name != get_thumbnail_name(uploads.get_image(0).token):
            raise FileNotFoundError(name)
        return harness.thumbnails[name]

    def find_references(**options):
        verifier = CopyVerifier(SimpleNamespace(read=read_thumbnail), None, 100, **options)
        return StoredCopyFinder(verifier).find_references(uploads, 0, references)

    assert find_references() == {}
    with pytest.raises(FileNotFoundError):
        find_references(is_strict=True)
