"""The CLIP and SigLIP 2 encoders against Transformers' output, and their handling of unusual input."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.encoders.loader import ModelCache
from lookalike.encoders.registry import MODELS
from lookalike.errors import InvalidError
from lookalike.imaging.arrays import l2_normalize
from lookalike.settings import Settings

TEXT_MODEL_IDS = [spec.id for spec in MODELS.values() if spec.text_tower]
MIN_MEAN_COSINE = {"fp32": 0.999, "int8": 0.99}


@pytest.fixture(scope="module")
def reference():
    with np.load(Path(__file__).with_name("encoder_reference.npz")) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def images(reference):
    return [getattr(skimage.data, name)() for name in reference["image_names"]]


@pytest.fixture(scope="module")
def models():
    return ModelCache(Settings())


@pytest.fixture(params=MIN_MEAN_COSINE)
def precision(request):
    return request.param


@pytest.fixture
def models_in_precision(models, precision):
    """The fp32 graphs total 1.7 GB, so each is built in a temporary cache that shares the downloaded weights."""
    if precision == "int8":
        yield models
        return
    hub_directory = Settings().cache.absolute() / "model" / "hub"
    hub_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as cache_directory:
        Path(cache_directory, "model").mkdir()
        Path(cache_directory, "model", "hub").symlink_to(hub_directory)
        yield ModelCache(Settings(cache=cache_directory), precision=precision)


def compute_mean_cosine(actual, expected):
    mean_cosine = np.vecdot(l2_normalize(np.array(actual)), l2_normalize(expected)).mean()
    print(f"Mean cosine to Transformers: {mean_cosine:.5f}")
    return mean_cosine


@pytest.mark.parametrize("model_id", TEXT_MODEL_IDS)
def test_image_vectors_match_transformers(models_in_precision, precision, reference, images, model_id):
    encoder = models_in_precision.get_image_encoder(model_id)
    vectors = [encoder.encode_image(image) for image in images]
    assert encoder.precision == precision
    assert compute_mean_cosine(vectors, reference[f"{model_id}.image"]) >= MIN_MEAN_COSINE[precision]


@pytest.mark.parametrize("model_id", TEXT_MODEL_IDS)
def test_text_vectors_match_transformers(models_in_precision, precision, reference, model_id):
    encoder = models_in_precision.get_text_encoder(model_id)
    vectors = [encoder.encode_text(text) for text in reference["texts"].tolist()]
    assert encoder.precision == precision
    assert compute_mean_cosine(vectors, reference[f"{model_id}.text"]) >= MIN_MEAN_COSINE[precision]


@pytest.mark.parametrize("model_id", MODELS)
@pytest.mark.parametrize(("height", "width", "value"), [(1, 1, 0), (3, 5000, 255), (701, 223, 128)])
def test_uniform_image_of_any_size_gives_unit_vector(models, model_id, height, width, value):
    vector = models.get_image_encoder(model_id).encode_image(np.full((height, width, 3), value, np.uint8))
    assert (vector.shape, vector.dtype) == ((MODELS[model_id].dimension,), np.float32)
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("model_id", MODELS)
def test_image_vector_is_independent_of_thread_count_and_concurrent_calls(models, images, model_id):
    expected = [models.get_image_encoder(model_id).encode_image(image) for image in images[:2]]
    encoder = ModelCache(Settings(), thread_count=3).get_image_encoder(model_id)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(encoder.encode_image, images[:2])), expected)


@pytest.mark.parametrize("model_id", TEXT_MODEL_IDS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \t\n\u200b\x00", "empty"),
        ("dog " * 100, "tokens, over the model's limit"),
        ("a" * 100_000, "characters, over the limit"),
        ("dog \ud83d", "surrogate"),
    ],
    ids=["empty", "invisible", "too-many-tokens", "too-many-characters", "surrogate"],
)
def test_invalid_text_is_rejected(models, model_id, text, message):
    with pytest.raises(InvalidError, match=message):
        models.get_text_encoder(model_id).encode_text(text)


@pytest.mark.parametrize(("model_id", "max_word_count"), [("clip", 75), ("siglip2", 63)])
def test_token_limit_is_exact(models, model_id, max_word_count):
    encoder = models.get_text_encoder(model_id)
    assert encoder.encode_text("dog " * max_word_count).shape == (MODELS[model_id].dimension,)
    with pytest.raises(InvalidError, match="tokens"):
        encoder.encode_text("dog " * (max_word_count + 1))


@pytest.mark.parametrize("model_id", TEXT_MODEL_IDS)
def test_case_whitespace_and_unicode_form_are_ignored(models, model_id):
    encoder = models.get_text_encoder(model_id)
    np.testing.assert_array_equal(encoder.encode_text("  Red\nCAFE\u0301 "), encoder.encode_text("red café"))


@pytest.mark.parametrize("text", ["猫", "кошка", "قطة", "γάτα", "고양이", "a photo of ねこ"])
def test_clip_rejects_other_scripts_that_siglip2_understands(models, images, text):
    with pytest.raises(InvalidError, match="siglip2"):
        models.get_text_encoder("clip").encode_text(text)
    vector = models.get_text_encoder("siglip2").encode_text(text)
    cat, coffee = map(models.get_image_encoder("siglip2").encode_image, images[1:3])
    assert vector @ cat > vector @ coffee


@pytest.mark.parametrize("text", ["Straße in Łódź", "phở", "1º 5 µm ½ €", "2024", "👨‍👩‍👧 ❤️ 🇫🇷 ℹ️", "Hawaiʻi"])
def test_clip_accepts_accented_latin_digits_and_emoji(models, text):
    assert models.get_text_encoder("clip").encode_text(text).shape == (512,)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(text=st.text(max_size=40))
def test_any_text_gives_unit_vector_or_invalid_error(models, text):
    try:
        vector = models.get_text_encoder("clip").encode_text(text)
    except InvalidError:
        return
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)
