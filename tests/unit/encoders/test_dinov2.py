"""DINOv2's graphs against the output of Transformers."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lookalike.encoders.loader import ModelCache
from lookalike.imaging.arrays import l2_normalize
from lookalike.settings import Settings

IMAGE_NAMES = ["astronaut", "coffee", "chelsea"]


def load_encoder(**options):
    return ModelCache(Settings(), **options).get_image_encoder("dinov2-small")


@pytest.fixture(scope="module")
def reference():
    with np.load(Path(__file__).with_name("model_reference.npz")) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def encoders():
    return {precision: load_encoder(precision=precision) for precision in ("int8", "fp32")}


def compute_cosines(actual, expected):
    return np.vecdot(l2_normalize(actual), l2_normalize(expected))


@pytest.mark.parametrize("name", IMAGE_NAMES)
@pytest.mark.parametrize(("precision", "min_cosine"), [("fp32", 0.9999), ("int8", 0.99)])
def test_tokens_match_transformers_for_any_grid_size(encoders, reference, name, precision, min_cosine):
    class_token, patch_tokens = encoders[precision].encode_tokens(reference[f"{name}.pixels"])
    assert compute_cosines(class_token, reference[f"{name}.class_token"]) >= min_cosine
    assert compute_cosines(patch_tokens[::5, ::5], reference[f"{name}.patches"]).mean() >= min_cosine


def test_tokens_are_independent_of_concurrent_calls(encoders, reference):
    images = [reference[f"{name}.pixels"][:70, :98] for name in IMAGE_NAMES]
    expected = [encoders["int8"].encode_tokens(pixels)[0] for pixels in images]
    with ThreadPoolExecutor(3) as pool:
        actual = [class_token for class_token, _ in pool.map(encoders["int8"].encode_tokens, images[::-1] * 3)]
    np.testing.assert_array_equal(actual, expected[::-1] * 3)


def test_tokens_are_independent_of_thread_count(encoders, reference):
    threaded_encoder = load_encoder(thread_count=4)
    for name in IMAGE_NAMES:
        pixels = np.resize(reference[f"{name}.pixels"], (196, 196, 3))
        np.testing.assert_equal(threaded_encoder.encode_tokens(pixels), encoders["int8"].encode_tokens(pixels))


@pytest.mark.parametrize("value", [0, 255])
def test_single_uniform_patch_gives_finite_tokens(encoders, value):
    class_token, patch_tokens = encoders["int8"].encode_tokens(np.full((14, 14, 3), value, np.uint8))
    assert patch_tokens.shape == (1, 1, 384)
    assert np.isfinite([class_token, patch_tokens[0, 0]]).all()
