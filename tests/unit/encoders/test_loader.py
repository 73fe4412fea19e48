"""Locating, verifying, caching and checking models."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lookalike.encoders.checkpoint import Checkpoint
from lookalike.encoders.dinov2.graph import Dinov2Tower
from lookalike.encoders.download import fetch_checkpoint
from lookalike.encoders.loader import ModelCache, prepare_model
from lookalike.encoders.registry import DINOV2_SMALL
from lookalike.errors import InvalidError, SetupError
from lookalike.settings import Settings


@pytest.fixture
def local_settings(tmp_path):
    """Settings with an empty cache and an empty model directory."""
    (tmp_path / "weights").mkdir()
    return Settings(cache=tmp_path / "cache", model_folder=tmp_path / "weights")


def test_unknown_model_and_missing_text_tower_are_rejected(local_settings):
    with pytest.raises(InvalidError, match=r"Unknown model 'vgg'.*dinov2-small"):
        ModelCache(local_settings).get_image_encoder("vgg")
    with pytest.raises(InvalidError, match="only images"):
        ModelCache(local_settings).get_text_encoder("dinov2-small")


def test_missing_model_error_names_files_and_directory(local_settings):
    with pytest.raises(SetupError, match=r"not available.*model\.safetensors.*LOOKALIKE_MODEL_FOLDER"):
        ModelCache(local_settings).get_image_encoder("dinov2-small")


def test_foreign_weights_are_rejected_and_not_deleted(local_settings):
    path = local_settings.model_folder / "model.safetensors"
    path.write_bytes(b"other weights")
    with pytest.raises(SetupError, match=r"another model.*LOOKALIKE_MODEL_FOLDER"):
        prepare_model(local_settings, "dinov2-small")
    assert path.read_bytes() == b"other weights"


def test_unwritable_cache_error_names_setting(local_settings):
    local_settings.cache.touch()
    with pytest.raises(SetupError, match="LOOKALIKE_CACHE"):
        prepare_model(local_settings, "dinov2-small")


def test_model_is_built_once_after_failure_and_then_needs_no_weights(local_settings, monkeypatch):
    monkeypatch.setattr("lookalike.encoders.preparation.MIN_RETRY_DELAY_S", 0)
    caches = [ModelCache(local_settings), ModelCache(local_settings)]
    with pytest.raises(SetupError):
        caches[0].get_image_encoder("dinov2-small")
    path = local_settings.model_folder / "model.safetensors"
    path.symlink_to(fetch_checkpoint(DINOV2_SMALL, Settings()).directory.absolute() / path.name)
    with ThreadPoolExecutor(4) as pool:
        encoders = list(pool.map(lambda cache: cache.get_image_encoder("dinov2-small"), caches * 2))
    assert encoders[0] is encoders[2]
    path.unlink()
    pixels = np.random.default_rng(0).integers(256, size=(28, 42, 3), dtype=np.uint8)
    actual = ModelCache(local_settings).get_image_encoder("dinov2-small").encode_tokens(pixels)
    np.testing.assert_array_equal(actual[1], encoders[0].encode_tokens(pixels)[1])
    assert not (local_settings.cache / "model" / "hub").exists()


def test_inaccurate_int8_falls_back_to_fp32(monkeypatch, caplog):
    monkeypatch.setattr(Dinov2Tower, "min_int8_cosine", 0.9999)
    assert ModelCache(Settings()).get_image_encoder("dinov2-small").precision == "fp32"
    assert "not accurate on this CPU" in caplog.text


def test_libraries_are_imported_lazily_with_telemetry_disabled():
    prepare_model(Settings(), "dinov2-small")
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
from lookalike.encoders.loader import ModelCache
from lookalike.settings import Settings
models = ModelCache(Settings())
assert "onnxruntime" not in sys.modules
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and seen.append(dict(os.environ)))
models.get_image_encoder("dinov2-small")
assert seen[0]["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"onnx", "tokenizers", "huggingface_hub"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_failed_build_publishes_nothing(local_settings, monkeypatch):
    monkeypatch.setattr(
        "lookalike.encoders.loader.fetch_checkpoint", lambda *_: Checkpoint(local_settings.model_folder)
    )
    with pytest.raises(SetupError, match=r"could not be built.*model\.safetensors"):
        prepare_model(local_settings, "dinov2-small")
    assert not [path for path in local_settings.cache.glob("model/*/*") if path.is_dir()]
