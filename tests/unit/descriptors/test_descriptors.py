"""The contract of every descriptor, and the descriptor registry."""

import io
import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from lookalike.descriptors.base import get_shared_decode_side
from lookalike.descriptors.regions.pooling import resize_patch_grid
from lookalike.descriptors.registry import create_descriptor, create_generation, get_default_parameters
from lookalike.encoders.loader import ModelCache
from lookalike.errors import InvalidError
from lookalike.imaging.arrays import DecodedImage, to_float32
from lookalike.imaging.decoding.decoder import decode_image
from lookalike.methods import DESCRIPTORS, DescriptorEntry
from lookalike.models import CollectionOptions
from lookalike.settings import Settings

ENCODERS = ModelCache(Settings())


def create_default_descriptor(name, detail="normal"):
    """Create the descriptor `name` from its default parameters, after a JSON round trip."""
    return create_descriptor(name, json.loads(json.dumps(get_default_parameters(name, detail))), ENCODERS)


def assert_valid_features(descriptor, image):
    """Assert that the features of `image` are finite, have valid boxes, and match themselves."""
    features = descriptor.extract_features(image)
    global_vectors = features.global_vector[None]
    assert global_vectors.dtype == features.boxes.dtype == np.float16
    assert np.isfinite(descriptor.compute_index_vectors(global_vectors)).all()
    assert np.isfinite(descriptor.decode_instances(features.region_vectors)).all()
    assert features.boxes.shape == (len(features.region_vectors), 0 if descriptor.name == "keypoints" else 4)
    assert (features.boxes[:, :2] < features.boxes[:, 2:]).all()
    assert 0.9999 <= descriptor.compute_similarity(features.global_vector, global_vectors)[0] <= 1


@pytest.mark.parametrize("name", DESCRIPTORS)
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (400_000, 1), (50, 60_000)])
@pytest.mark.parametrize("color", ["black", "orange"])
def test_flat_image_of_extreme_shape_decodes_small_and_has_valid_features(name, size, color):
    descriptor, file = create_default_descriptor(name), io.BytesIO()
    Image.new("RGB", size, color).save(file, "BMP")
    image = decode_image(
        file.getvalue(), side=lambda *size: get_shared_decode_side([descriptor], *size), max_pixels=10**7
    )
    assert image.pixels.nbytes < 500_000
    assert_valid_features(descriptor, image)


@pytest.mark.parametrize("name", ["sectors", "wavelet"])
@settings(derandomize=True, max_examples=100, deadline=None)
@given(pixels=array_shapes(min_dims=2, max_dims=2, max_side=200).flatmap(lambda shape: arrays("u1", (*shape, 3))))
def test_arbitrary_pixels_have_valid_features(name, pixels):
    assert_valid_features(create_default_descriptor(name), DecodedImage(pixels, pixels.shape[1], pixels.shape[0]))


@pytest.mark.parametrize("name", ["sectors", "wavelet"])
def test_stereo_pair_is_nearest_by_score_and_index_vector_in_any_batch(name, photos):
    descriptor = create_descriptor(name, get_default_parameters(name, "normal"), encoders=None)
    images = {
        key: decode_image(data, side=descriptor.get_decode_side, max_pixels=10**7) for key, data in photos.items()
    }
    query = descriptor.extract_features(images.pop("motorcycle_left")).global_vector
    global_vectors = np.stack([descriptor.extract_features(image).global_vector for image in images.values()])
    vectors, expected_index = descriptor.compute_index_vectors(global_vectors), list(images).index("motorcycle_right")
    assert descriptor.compute_similarity(query, global_vectors).argmax() == expected_index
    assert np.linalg.norm(vectors - descriptor.compute_index_vectors(query[None]), axis=1).argmin() == expected_index
    np.testing.assert_array_equal(vectors[3:4], descriptor.compute_index_vectors(global_vectors[3:4]))
    assert (
        descriptor.compute_similarity(query, global_vectors)[3]
        == descriptor.compute_similarity(query, global_vectors[3:4])[0]
    )
    assert descriptor.compute_similarity(query, global_vectors[:0]).shape == (0,)
    assert descriptor.compute_index_vectors(global_vectors[:0]).shape == (0, vectors.shape[1])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(arrays(np.float16, array_shapes(max_dims=2, min_side=0, max_side=40)))
def test_to_float32_equals_numpy_conversion(values):
    np.testing.assert_array_equal(to_float32(values), values.astype(np.float32), strict=True)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_registered_class_has_its_registry_name(name):
    assert create_default_descriptor(name).name == name


def test_create_descriptor_rejects_unknown_name():
    with pytest.raises(InvalidError, match="Unknown descriptor 'sift'"):
        create_descriptor("sift", {}, ENCODERS)


def test_create_generation_includes_non_default_descriptor_only_on_request(monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "wavelet", DescriptorEntry(DESCRIPTORS["wavelet"].class_path, is_default=False))
    assert "wavelet" not in create_generation(CollectionOptions()).descriptors
    assert list(create_generation(CollectionOptions(descriptors=["wavelet"])).descriptors) == ["wavelet"]


def test_resize_patch_grid_equals_bilinear_resize_and_keeps_full_grid_exactly():
    patches = np.random.default_rng(0).standard_normal((14, 14, 3), np.float32)
    assert np.array_equal(resize_patch_grid(patches), patches)
    assert np.allclose(resize_patch_grid(patches[:11, :11]), cv2.resize(patches[:11, :11], (14, 14)), atol=1e-4)
